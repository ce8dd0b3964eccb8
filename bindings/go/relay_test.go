package raftwright_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"io"
	"net"
	"strings"
	"testing"

	"raftwright"
	"raftwright/internal/check"
)

// relay stands between an admin client and a node.
type relay struct {
	// closeAt closes a connection once the client has sent it, unless it is empty.
	closeAt string
	// edits are pairs of old and new text, of one length, to replace in the node's answers.
	edits []string
}

func (r relay) connect(t *testing.T, address string) *raftwright.Admin {
	listener := check.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			node, err := net.Dial("tcp", address)
			if err != nil {
				client.Close()
				continue
			}
			go relay{closeAt: r.closeAt}.pass(client, node)
			go relay{edits: r.edits}.pass(node, client)
		}
	}()
	return connect(t, listener.Addr().String())
}

// pass copies the preamble, and then each frame: its length, its checksum and its payload.
func (r relay) pass(from, to net.Conn) {
	defer from.Close()
	defer to.Close()
	_, err := io.CopyN(to, from, 8)
	for header := make([]byte, 8); err == nil; {
		if _, err = io.ReadFull(from, header); err != nil {
			return
		}
		payload := make([]byte, binary.BigEndian.Uint32(header))
		if _, err = io.ReadFull(from, payload); err != nil || r.closeAt != "" && bytes.Contains(payload, []byte(r.closeAt)) {
			return
		}
		payload = []byte(strings.NewReplacer(r.edits...).Replace(string(payload)))
		binary.BigEndian.PutUint32(header[4:], crc32.ChecksumIEEE(payload))
		_, err = to.Write(append(header, payload...))
	}
}

func TestAnAdminBearsANodeOfAnotherRelease(t *testing.T) {
	ctx, node := check.Context(t), ready(t, alone(t), nil)
	admin := relay{edits: []string{
		`"ready"`, `"later"`,
		`"cluster_id"`, `"unknown_id"`,
		`"applied_index"`, `"unknown_field"`,
		`"held":false`, `"held": true`,
		`"feature_level"`, `"unknown_level"`,
		`"tags"`, `"hats"`,
		`unknown_member`, `a_later_reason`,
	}}.connect(t, node.Address())
	status := check.Must(admin.Status(ctx))(t)
	check.Equal(t, status.State, raftwright.StateUnknown)
	check.Equal(t, status.ClusterID, 0)
	check.Equal(t, status.AppliedIndex, 0)
	check.Equal(t, status.Held, true)
	check.Equal(t, status.FeatureLevel, 0)
	check.Equal(t, status.CommitIndex > 0, true)
	check.Equal(t, status.Membership.Voters(), []string{"n1"})

	_, err := admin.Transfer(ctx, "nobody")
	check.Is(t, err, raftwright.ErrIncompatibleVersion)
	contains(t, err.Error(), "nobody")
}

// A program may load a C library that is later than its module.
func TestTheTypesBearWhatALaterLibraryGives(t *testing.T) {
	var event raftwright.Event
	text := `{"kind":"later","state":"resting","extra":[1],"error":{"code":"new_code","message":"why"}}`
	check.OK(t, json.Unmarshal([]byte(text), &event))
	check.Equal(t, event.Kind, "later")
	check.Equal(t, event.State, "resting")
	check.Equal(t, raftwright.CodeOf(event.Error), "new_code")
	check.Equal(t, event.Error.Code.IsIdentity(), false)
}
