package dgram

import (
	"fmt"
	"net/netip"
	"syscall"
	"unsafe"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/layer"
)

// Datagram is one send of Post.
type Datagram struct {
	// Parts are the payload, joined in order. They are free again when Post returns.
	Parts [][]byte
	// Peer is the destination. The zero value is the connected peer.
	Peer netip.AddrPort
	// Local is the source, as in a Message.
	Local netip.Addr
	// ECN is the IP header's two congestion bits.
	ECN uint8
	// Context comes back in the datagram's Completion.
	Context uint64
}

// The two have one layout for as long as this compiles.
var _ = layer.Datagram(Datagram{})

// Post is SendBatch for datagrams that each have their own addresses. It accepts
// the first n, and returns the seq of the last of those. An error is about ds[n].
func (e *Endpoint) Post(ds []Datagram, flags Flags) (n int, last uint64, err error) {
	if !e.allows(flags) {
		return 0, 0, e.refuse(e.explain(flags))
	}
	list := unsafe.Slice((*layer.Datagram)(unsafe.Pointer(unsafe.SliceData(ds))), len(ds))
	good, refusal := checkAll(list)
	if good > 0 {
		if n, last, err = layer.Post(e.c, list[:good], layer.Flags(flags)); err != nil {
			return n, last, e.wrap("write", ds[n].Peer, err)
		}
	}
	if refusal != nil {
		return n, last, e.refuse(refusal)
	}
	if len(ds) == 0 && flags&More == 0 {
		e.Flush()
	}
	return n, last, nil
}

// checkAll counts the datagrams before the first that no endpoint would take, and says why.
func checkAll(ds []layer.Datagram) (int, error) {
	for i := range ds {
		switch size := ds[i].Size(); {
		case size >= layer.MaxJoined:
			return i, advice.Add(syscall.EMSGSIZE, fmt.Sprintf("the parts of a Datagram have %d bytes: send at most Info().MaxPayload", size))
		case ds[i].ECN > 3:
			return i, invalid(fmt.Sprintf("Datagram.ECN is %d: it has two bits, use 0 to 3", ds[i].ECN))
		}
	}
	return len(ds), nil
}
