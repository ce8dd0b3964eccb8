package native

// #include "shim.h"
import "C"

import (
	"time"
	"unsafe"
)

// JSON is a request whose answer is the JSON of the Rust library's type.
type JSON = Request[[]byte]

func forJSON(effect Effect, prepare func(*arena) sender) JSON {
	return JSON{effect: effect, read: replyJSON, prepare: prepare}
}

// Barrier ends once the node's state is fresh enough, with its age.
func Barrier(consistency Consistency) Request[time.Duration] {
	send := func(c cNode, o cOptions, e *cError) cCode { return C.raftwright_barrier(c, o, nil, e) }
	return Request[time.Duration]{read: replyAge, prepare: plain(send)}.asFreshAs(consistency)
}

// The requests that take no arguments.
var (
	Ready = forJSON(Reads, plain(func(c cNode, o cOptions, e *cError) cCode {
		return C.raftwright_ready(c, o, nil, e)
	}))
	Status = forJSON(Reads, plain(func(c cNode, o cOptions, e *cError) cCode {
		return C.raftwright_status(c, o, nil, e)
	}))
	History = forJSON(Reads, plain(func(c cNode, o cOptions, e *cError) cCode {
		return C.raftwright_history(c, o, nil, e)
	}))
	Policy = forJSON(Reads, plain(func(c cNode, o cOptions, e *cError) cCode {
		return C.raftwright_policy(c, o, nil, e)
	}))
	SafeToStop = forJSON(Reads, plain(func(c cNode, o cOptions, e *cError) cCode {
		return C.raftwright_safe_to_stop(c, o, nil, e)
	}))
	stopped = forJSON(Reads, plain(func(c cNode, o cOptions, e *cError) cCode {
		return C.raftwright_stopped(c, o, nil, e)
	}))
)

// Steps is a change of members.
type Steps struct {
	Add, AddLearner, Promote, Demote, Remove []string
	IfVersion                                uint64
	Force                                    bool
}

func (s Steps) request(effect Effect, send func(cNode, cOptions, *C.raftwright_step_t, C.size_t, *cError) cCode) JSON {
	request := forJSON(effect, func(a *arena) sender {
		var steps []C.raftwright_step_t
		add := func(action C.uint32_t, subjects []string) {
			for _, subject := range subjects {
				steps = append(steps, C.raftwright_step_t{action: action, subject: a.text(subject)})
			}
		}
		add(C.RAFTWRIGHT_ADD, s.Add)
		add(C.RAFTWRIGHT_ADD_LEARNER, s.AddLearner)
		add(C.RAFTWRIGHT_PROMOTE, s.Promote)
		add(C.RAFTWRIGHT_DEMOTE, s.Demote)
		add(C.RAFTWRIGHT_REMOVE, s.Remove)
		return func(c cNode, o cOptions, e *cError) cCode {
			return send(c, o, unsafe.SliceData(steps), C.size_t(len(steps)), e)
		}
	})
	request.options.if_version = C.uint64_t(s.IfVersion)
	return request.forced(s.Force)
}

// Plan gives what the steps would do.
func Plan(s Steps) JSON {
	return s.request(Reads, func(c cNode, o cOptions, steps *C.raftwright_step_t, count C.size_t, e *cError) cCode {
		return C.raftwright_plan(c, o, steps, count, nil, e)
	})
}

// Change makes the steps, and gives the members.
func Change(s Steps) JSON {
	return s.request(Writes, func(c cNode, o cOptions, steps *C.raftwright_step_t, count C.size_t, e *cError) cCode {
		return C.raftwright_change(c, o, steps, count, nil, e)
	})
}

// Leave removes the node that is asked, and gives the members.
func Leave(force bool) JSON {
	send := func(c cNode, o cOptions, e *cError) cCode { return C.raftwright_leave(c, o, nil, e) }
	return forJSON(Writes, plain(send)).forced(force)
}

// Scale sets the voters policy, and gives the members once they follow it.
func Scale(voters string, force bool) JSON {
	return forJSON(Writes, func(a *arena) sender {
		text := a.text(voters)
		return func(c cNode, o cOptions, e *cError) cCode { return C.raftwright_scale(c, o, text, nil, e) }
	}).forced(force)
}

func (a *arena) pairs(settings []Setting) []C.raftwright_pair_t {
	var pairs []C.raftwright_pair_t
	for _, setting := range settings {
		pairs = append(pairs, C.raftwright_pair_t{key: a.text(setting.Key), value: a.text(setting.Value)})
	}
	return pairs
}

// SetPolicy gives the new policy.
func SetPolicy(settings []Setting, force bool) JSON {
	return forJSON(Writes, func(a *arena) sender {
		pairs := a.pairs(settings)
		return func(c cNode, o cOptions, e *cError) cCode {
			return C.raftwright_set_policy(c, o, unsafe.SliceData(pairs), C.size_t(len(pairs)), nil, e)
		}
	}).forced(force)
}

// Transfer moves leadership to a member, or for "" to the best one, and gives the members.
func Transfer(member string) JSON {
	return forJSON(Writes, func(a *arena) sender {
		var name *C.char
		if member != "" {
			name = a.text(member)
		}
		return func(c cNode, o cOptions, e *cError) cCode { return C.raftwright_transfer(c, o, name, nil, e) }
	})
}

// Publish sets keys and then deletes others. Only an admin client may give the token 0.
func Publish(token uint64, set map[string]string, remove []string) JSON {
	return forJSON(Writes, func(a *arena) sender {
		var pairs []C.raftwright_pair_t
		for key, value := range set {
			pairs = append(pairs, C.raftwright_pair_t{key: a.text(key), value: a.text(value)})
		}
		for _, key := range remove {
			pairs = append(pairs, C.raftwright_pair_t{key: a.text(key)})
		}
		return func(c cNode, o cOptions, e *cError) cCode {
			return C.raftwright_publish(c, o, unsafe.SliceData(pairs), C.size_t(len(pairs)), nil, e)
		}
	}).fenced(token)
}

// Published gives what leaders have published.
func Published(consistency Consistency) JSON {
	send := func(c cNode, o cOptions, e *cError) cCode { return C.raftwright_published(c, o, nil, e) }
	return forJSON(Reads, plain(send)).asFreshAs(consistency)
}

// Backup saves a snapshot, and gives its path and size.
func Backup(path string) JSON {
	return forJSON(Reads, func(a *arena) sender {
		text := a.text(path)
		return func(c cNode, o cOptions, e *cError) cCode { return C.raftwright_backup(c, o, text, nil, e) }
	})
}
