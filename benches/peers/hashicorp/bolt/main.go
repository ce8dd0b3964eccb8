// Measures hashicorp/raft on raft-boltdb, which syncs twice for each batch.
package main

import (
	"path/filepath"

	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"

	"peers/hashicorp/cluster"
)

func main() {
	cluster.Main("hashicorp-bolt", func(directory string) (cluster.Store, error) {
		return raftboltdb.New(raftboltdb.Options{
			Path: filepath.Join(directory, "raft.db"),
			BoltOptions: &bbolt.Options{
				// The list of free pages is rebuilt at a start, not written with each batch.
				NoFreelistSync: true,
				// Finds free pages without a scan.
				FreelistType: bbolt.FreelistMapType,
				// The file is not mapped anew each time it grows.
				InitialMmapSize: 1 << 30,
			},
			// As in the transport.
			MsgpackUseNewTimeFormat: true,
		})
	})
}
