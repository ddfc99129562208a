package cat

import (
	"bytes"

	"github.com/xdpfab/xdpfab/internal/tool/exit"
)

const (
	// maxHeld bounds the memory of the datagrams that have overtaken a missing one.
	maxHeld = 64 << 20
	// heldCost is about what holding a datagram takes besides its bytes.
	heldCost = 64
)

// order passes datagrams on by their seqs, and so nothing that follows a missing one.
// The framed protocol has dropped the duplicates.
type order struct {
	emit   func(seq uint64, data []byte) error
	done   uint64 // the last seq passed on
	bytes  uint64 // passed on
	newest uint64
	held   map[uint64][]byte
	cost   int // of held
}

func (o *order) add(seq uint64, data []byte) error {
	o.newest = max(o.newest, seq)
	if seq != o.done+1 {
		o.held[seq] = bytes.Clone(data)
		o.cost += len(data) + heldCost
		if o.cost > maxHeld {
			return o.shortfall(o.newest)
		}
		return nil
	}
	for {
		if err := o.emit(o.done+1, data); err != nil {
			return err
		}
		o.done++
		o.bytes += uint64(len(data))
		var found bool
		data, found = o.held[o.done+1]
		if !found {
			return nil
		}
		delete(o.held, o.done+1)
		o.cost -= len(data) + heldCost
	}
}

// shortfall names what is missing of the peer's first sent datagrams, if anything.
func (o *order) shortfall(sent uint64) error {
	if sent == o.done {
		return nil
	}
	return exit.Shortfallf("%d of the peer's %d datagrams were lost: the output ends after byte %d, where datagram %d is missing. Nothing is sent twice, so copy again",
		sent-o.done-uint64(len(o.held)), sent, o.bytes, o.done+1)
}
