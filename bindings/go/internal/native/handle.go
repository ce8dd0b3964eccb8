//go:build cgo && linux && !(386 || arm || mips || mipsle)

package native

// #include "shim.h"
import "C"

import (
	"os"
	"sync"
	"syscall"
	"unsafe"
)

// completionsPerPoll spreads the cost of a poll thin, and still lets waiters wake while more drain.
const completionsPerPoll = 512

// handle is the library's handle of a node, a client or an admin client, with the one goroutine
// that waits on its descriptor.
type handle struct {
	// life is read-locked around every use of c. None of those waits for a request.
	life sync.RWMutex
	c    cNode
	// gone is what a request gets once c is nil.
	gone error

	file   *os.File      // A copy of the descriptor that is readable while completions wait.
	polled chan struct{} // Closed when the polling goroutine has ended.

	mu      sync.Mutex
	lastTag uint64
	pending map[uint64]*Call

	group group
}

// open takes over the library's handle, also if it fails.
func open(c cNode) (*handle, error) {
	var descriptor C.int
	var copied int
	err := try(func(e *cError) cCode { return C.raftwright_node_descriptor(c, &descriptor, e) })
	if err == nil {
		copied, err = duplicate(int(descriptor))
	}
	if err != nil {
		C.raftwright_node_free(c)
		return nil, err
	}
	// The descriptor does not block, so the file joins the runtime's poller.
	file := os.NewFile(uintptr(copied), "raftwright")
	raw, err := file.SyscallConn()
	if err != nil {
		file.Close()
		C.raftwright_node_free(c)
		return nil, refusedDescriptor(err)
	}
	h := &handle{c: c, file: file, polled: make(chan struct{}), pending: map[uint64]*Call{}}
	go h.poll(c, raw)
	return h, nil
}

// poll finishes calls until the file is closed.
func (h *handle) poll(c cNode, raw syscall.RawConn) {
	defer close(h.polled)
	block := C.calloc(completionsPerPoll, C.sizeof_raftwright_completion_t)
	defer C.free(block)
	completions := unsafe.Slice((*C.raftwright_completion_t)(block), completionsPerPoll)
	calls, count := make([]*Call, completionsPerPoll), new(C.size_t)
	drain := func(uintptr) (done bool) {
		for C.raftwright_node_poll(c, 0, &completions[0], completionsPerPoll, count, nil) == C.RAFTWRIGHT_OK {
			h.finish(completions[:*count], calls[:*count])
			if *count < completionsPerPoll {
				break
			}
		}
		return false
	}
	_ = raw.Read(drain)
	drain(0)
}

// finish copies the results out. calls is room for one call a completion.
func (h *handle) finish(completions []C.raftwright_completion_t, calls []*Call) {
	h.mu.Lock()
	for i := range completions {
		calls[i] = h.pending[uint64(completions[i].tag)]
		delete(h.pending, uint64(completions[i].tag))
	}
	h.mu.Unlock()
	h.group.expected.Add(int64(len(calls)))
	for i, call := range calls {
		switch completion := &completions[i]; {
		case call == nil:
			continue
		case completion.code != C.RAFTWRIGHT_OK:
			call.err = received(codeName(completion.code), string(view(&completion.bytes)))
		case call.read != nil:
			call.value = call.read(completion.reply)
		default:
			call.output = clone(&completion.bytes)
		}
		call.finish()
	}
	clear(calls)
}

// use lends the library's handle, unless it has been freed.
func (h *handle) use(use func(cNode) error) error {
	h.life.RLock()
	defer h.life.RUnlock()
	if h.c == nil {
		return h.gone
	}
	return use(h.c)
}

// submit gives the call a tag, which send must pass to the library. A refusal finishes the call.
func (h *handle) submit(call *Call, send func(cNode) error) { h.submitAll([]*Call{call}, send) }

// submitAll is submit for calls that the library takes or refuses together.
func (h *handle) submitAll(calls []*Call, send func(cNode) error) {
	err := h.use(func(c cNode) error {
		h.mu.Lock()
		for _, call := range calls {
			h.lastTag++
			call.tag, h.pending[h.lastTag] = h.lastTag, call
		}
		h.mu.Unlock()
		err := send(c)
		for i := 0; err != nil && i < len(calls); i++ {
			h.forget(calls[i])
		}
		return err
	})
	for i := 0; err != nil && i < len(calls); i++ {
		calls[i].fail(err)
	}
}

func (h *handle) forget(call *Call) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.pending, call.tag)
}

// cancel frees what a call holds if nobody will wait for it, and reports false if the call will finish
// all the same. It withdraws no write.
func (h *handle) cancel(call *Call) bool {
	var cancelled C.bool
	_ = h.use(func(c cNode) error {
		C.raftwright_node_cancel(c, C.uint64_t(call.tag), &cancelled, nil)
		if cancelled {
			h.forget(call)
		}
		return nil
	})
	return bool(cancelled)
}

// close frees the handle, and ends every call that is left. It must be called once.
func (h *handle) close(gone error) {
	h.life.Lock()
	c := h.c
	h.c, h.gone = nil, gone
	h.life.Unlock()

	h.file.Close()
	<-h.polled
	for _, call := range h.pending {
		if call.effect == Writes {
			call.fail(Errorf(OutcomeUnknown, "the request was sent, and then its node or client ended. It may "+
				"have applied, or may yet; read before repeating it"))
		} else {
			call.fail(gone)
		}
	}
	h.pending = nil
	C.raftwright_node_free(c)
}
