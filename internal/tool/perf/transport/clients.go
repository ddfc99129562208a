package transport

import (
	"encoding/binary"
	"net/netip"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"

	"github.com/xdpfab/xdpfab/internal/packet"
)

// clients is a raw sender that speaks for many peers in turn. It takes every
// frame of its interface, so it belongs on a link of the tool's own.
type clients struct {
	*raw
	count, turn uint32
}

// OpenClients opens a [Poller] whose messages come from n peers. Those that PeerNet
// has no room for differ in their ports.
func OpenClients(o Options, n int) (Conn, error) {
	c, err := newRaw(o, (*raw).takeAll)
	if err != nil {
		return nil, err
	}
	return &clients{raw: c, count: uint32(n)}, nil
}

func (c *clients) source(i uint32) netip.AddrPort {
	const firstPort, hosts = 10000, 1<<16 - 2
	a := PeerNet.Addr().As4()
	binary.BigEndian.PutUint16(a[2:], uint16(1+i%hosts))
	return netip.AddrPortFrom(netip.AddrFrom4(a), uint16(firstPort+i/hosts))
}

func (c *clients) Send(messages [][]byte) error {
	for _, p := range messages {
		c.flow.Src = c.source(c.turn)
		c.header, c.turn = packet.NewHeader(c.flow), (c.turn+1)%c.count
		if err := c.put(p); err != nil {
			return err
		}
	}
	return c.flush()
}

func (c *clients) Poll(fn func([]byte)) {
	if c.rx.Ring.Produced() != c.received {
		_ = c.recv(callBatch, fn) // fails only if it has to wait
	}
}

// takeAll attaches `return bpf_redirect_map(&sockets, 0, XDP_PASS)`. The library's
// program would need a rule for each peer.
func (c *raw) takeAll() error {
	const xdpPass = 2
	sockets, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.XSKMap, KeySize: 4, ValueSize: 4, MaxEntries: 1})
	if err != nil {
		return err
	}
	c.held = append(c.held, sockets)
	if err := sockets.Put(uint32(0), uint32(c.rx.FD())); err != nil {
		return err
	}
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, Instructions: asm.Instructions{
		asm.LoadMapPtr(asm.R1, sockets.FD()),
		asm.Mov.Imm(asm.R2, 0),
		asm.Mov.Imm(asm.R3, xdpPass),
		asm.FnRedirectMap.Call(),
		asm.Return(),
	}})
	if err != nil {
		return err
	}
	c.held = append(c.held, program)
	attached, err := link.AttachXDP(link.XDPOptions{Program: program, Interface: c.ifindex, Flags: link.XDPDriverMode})
	if err == nil {
		c.held = append(c.held, attached)
	}
	return err
}
