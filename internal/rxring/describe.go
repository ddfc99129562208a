//go:build linux

package rxring

import (
	"github.com/xdpfab/xdpfab/internal/cmsg"
	"github.com/xdpfab/xdpfab/internal/endpoint"
	"github.com/xdpfab/xdpfab/internal/packet"
	"github.com/xdpfab/xdpfab/xdp"
)

// origins leads from the messages of the last Read to their frames.
type origins struct {
	run     []xdp.Desc               // of those that packet.ParseRun took
	frames  [endpoint.MaxLoan][]byte // of the rest
	control [cmsg.DescriptionRoom]byte
}

// Describe implements endpoint.Describer.
func (f *Feed) Describe(i int) []byte {
	o := &f.origins
	frame := o.frames[i]
	if i < len(o.run) {
		frame = f.mem[o.run[i].Addr:]
	}
	ttl, class := packet.Marks(frame)
	return cmsg.Describe(o.control[:], f.messages[i].Local, f.Link.Index, ttl, class)
}
