package batch

import (
	"net/netip"

	"github.com/xdpfab/xdpfab/connect"
	"github.com/xdpfab/xdpfab/xdp"
)

// Gathered is a datagram whose payload is in parts, with its own addresses.
type Gathered struct {
	Parts   [][]byte
	Peer    netip.AddrPort // zero for the peer of a connected socket
	Local   netip.Addr
	ECN     uint8
	Context uint64
}

// Size is that of the payload.
func (d *Gathered) Size() (n int) {
	for _, part := range d.Parts {
		n += len(part)
	}
	return n
}

// Gather builds the first of ds straight in the ring's frames, as if each had More, and
// returns their number. It leaves every other case to Put. If path is connected, it
// takes the datagrams without addresses, and otherwise those at which it can aim path.
// note gets each Context but 0, before its datagram can have an outcome.
func (q *Queue) Gather(path *connect.Path, connected bool, ds []Gathered, note func(seq, context uint64)) int {
	l := q.ring
	if !q.chosen(path, 0) {
		return 0
	}
	most := min(path.Fits-1, l.FrameSize-path.HeaderLen())
	room := min(len(ds), int(l.limit-l.tail), int(l.batch)-int(l.tail-l.flushed))
	tail, seq := l.tail, q.stats.Accepted
	for n := range room {
		d := &ds[n]
		size := d.Size()
		if size > most || q.runs.allowed && beginsRun(ds[n:], size) {
			break
		}
		if connected {
			if d.Peer.IsValid() || d.Local.IsValid() {
				break
			}
		} else if d.Peer.Port() == 0 || !path.Aim(d.Peer, d.Local) || !q.chosen(path, size) {
			break
		}
		seq++
		if d.Context != 0 {
			note(seq, d.Context)
		}
		i := int(tail) & (len(l.slots) - 1)
		s, offset := &l.slots[i], i*l.FrameSize
		s.seq, s.peer = seq, d.Peer
		if connected {
			s.peer = path.Peer
		}
		var length int
		if len(d.Parts) == 1 {
			length = path.Put(l.Frames[offset:], d.Parts[0], d.ECN)
		} else {
			length = path.PutParts(l.Frames[offset:], d.Parts, d.ECN)
		}
		*l.desc(tail) = xdp.Desc{Addr: l.Addr + uint64(offset), Len: uint32(length)}
		tail++
	}
	return l.acceptTo(tail)
}

// beginsRun reports whether a GSO run may begin with the first of ds, which has this size.
func beginsRun(ds []Gathered, size int) bool {
	return len(ds) >= MinRun && ds[MinRun-1].Peer == ds[0].Peer && ds[MinRun-1].Size() == size && ds[1].Size() == size
}
