package cat

import (
	"context"
	"errors"
	"sync"
)

const (
	// What may be under way fits a kernel socket's default receive buffer.
	windowDatagrams, windowBytes = 64, 96 << 10
	// maxProbes is how many datagrams beyond the window a stalled peer is sent,
	// one for each ConfirmTimeout. They fit its buffers too.
	maxProbes = 100
)

var errStalled = errors.New("the peer has stopped taking datagrams: check that it runs, and that its output is being read")

// window holds a sender back while it is far ahead of its newest completion.
// A lost datagram is overtaken by the next completion, so it stalls nothing.
// While the newest is unconfirmed, the peer may not be reading, and datagrams go
// one at a time.
type window struct {
	sent   uint64 // the sender's
	probes int    // the sender's: in a row
	moved  chan struct{}

	mu          sync.Mutex
	completed   uint64
	unconfirmed bool // the outcome of completed
}

func newWindow() *window { return &window{moved: make(chan struct{}, 1)} }

func (w *window) advance(seq uint64, confirmed bool) {
	w.mu.Lock()
	if seq > w.completed {
		w.completed, w.unconfirmed = seq, !confirmed
	}
	w.mu.Unlock()
	select {
	case w.moved <- struct{}{}:
	default:
	}
}

// await returns when another datagram of up to size bytes may go.
func (w *window) await(ctx context.Context, size int) error {
	room := uint64(min(max(windowBytes/size, 1), windowDatagrams))
	for {
		w.mu.Lock()
		completed, unconfirmed := w.completed, w.unconfirmed
		w.mu.Unlock()
		switch {
		case !unconfirmed && w.sent < completed+room:
			w.probes = 0
			return nil
		case unconfirmed && w.sent <= completed:
			if w.probes++; w.probes > maxProbes {
				return errStalled
			}
			return nil
		}
		select {
		case <-w.moved:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
