package session

import "github.com/xdpfab/xdpfab/internal/framed/wire"

// padTrial is how many batches go by between those that are padded to find out
// whether the link gives them to its kernel socket.
const padTrial = 16

// padding decides whether to give a batch's packets one size. That pays on a kernel
// socket, where one GSO send then carries them, and costs bytes on a ring.
type padding struct {
	pays bool // the kernel socket carried one of the packets last heard of
	// heard says that an outcome has come since the last batch. A long SendBatch makes
	// many batches before any does.
	heard bool
	wait  int // batches until the next trial
}

// note takes the outcome of a packet that has left.
func (p *padding) note(kernel bool) { p.pays, p.heard = kernel || p.pays && p.heard, true }

// pad lengthens the packed packets of a batch to the longest of them. The last packet
// of a GSO send may be shorter. No packet becomes more than a quarter padding.
func (s *Session) pad(batch []packet) {
	p := &s.padding
	p.heard = false
	if s.features&wire.Padding == 0 || !p.pays && !s.cfg.TryRuns {
		return
	}
	if !p.pays && p.wait > 0 {
		p.wait--
		return
	}
	p.wait = padTrial
	size := 0
	for i := range batch {
		if batch[i].kind == wire.Packed {
			size = max(size, len(batch[i].buf))
		}
	}
	for i := range batch[:len(batch)-1] {
		if pk := &batch[i]; pk.kind == wire.Packed && len(pk.buf) < size && len(pk.buf) >= size-size/4 {
			pk.buf, pk.kind = wire.Pad(pk.buf, size), wire.Padded
		}
	}
}
