package cat

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/xdpfab/xdpfab/internal/tool/exit"
)

// ledger knows which parts of the input the peer has not confirmed. A datagram
// without bytes is a question, whose confirmation stands for all before it.
type ledger struct {
	moved chan struct{}

	mu          sync.Mutex
	bytes       uint64 // of the input so far
	datagrams   uint64 // that carried them
	outcomes    uint64
	unconfirmed map[uint64]uint64 // the place in the input, by seq
}

func newLedger() *ledger {
	return &ledger{moved: make(chan struct{}, 1), unconfirmed: map[uint64]uint64{}}
}

// enter precedes the send of a part of the input, which may complete at once.
func (l *ledger) enter(size int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.datagrams++
	l.unconfirmed[l.datagrams] = l.bytes
	l.bytes += uint64(size)
}

func (l *ledger) settle(seq uint64, confirmed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outcomes++
	if confirmed && seq > l.datagrams {
		clear(l.unconfirmed)
	} else if confirmed {
		delete(l.unconfirmed, seq)
	}
	select {
	case l.moved <- struct{}{}:
	default:
	}
}

// await waits for the outcomes of that many datagrams, and reports whether the whole
// input is confirmed.
func (l *ledger) await(ctx context.Context, sent uint64) (bool, error) {
	for {
		l.mu.Lock()
		settled := l.outcomes >= sent
		whole := len(l.unconfirmed) == 0
		l.mu.Unlock()
		if settled {
			return whole, nil
		}
		select {
		case <-l.moved:
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
}

// shortfall names what is unconfirmed, if anything. Only as the sole failure does it
// decide the exit code.
func (l *ledger) shortfall(sole bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.unconfirmed) == 0 {
		return nil
	}
	first := slices.Min(slices.Collect(maps.Keys(l.unconfirmed)))
	err := fmt.Errorf("the peer has not confirmed %d of %d datagrams: its output may lack all after byte %d, from datagram %d on",
		len(l.unconfirmed), l.datagrams, l.unconfirmed[first], first)
	if sole {
		return exit.Shortfallf("%w", err)
	}
	return err
}
