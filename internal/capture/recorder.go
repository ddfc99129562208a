// Package capture records what passes through a layer as a pcap stream.
package capture

import (
	"cmp"
	"errors"
	"io"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/xdpfab/xdpfab/internal/layer"
	"github.com/xdpfab/xdpfab/internal/packet"
)

const (
	defaultTTL = 64
	// grace is the least time that the writer gets to finish. Without any, a
	// healthy writer would lose the end of every aborted conversation.
	grace = 250 * time.Millisecond
)

// recorder copies datagrams to its streams. While it has none, it costs a call and a load.
type recorder struct {
	layer.Layer
	outs     atomic.Pointer[[]*stream] // nil if there is none; replaced, never changed in place
	tos, ttl uint8
}

// file is a recorder with one stream, for as long as the layer lives.
type file struct {
	recorder
	out *stream
}

// Wrap returns a layer that records in w each datagram that inner accepts for
// sending or receives. The IP and UDP headers are made up from the addresses, and for sent
// datagrams from tos and ttl.
//
// Traffic never waits for w. If w fails or falls behind, Close and Abort say so.
func Wrap(inner layer.Layer, w io.Writer, tos, ttl uint8) (layer.Layer, error) {
	release, err := claim(w)
	if err != nil {
		return nil, err
	}
	out := newStream(w, false)
	go out.run(release)
	f := &file{recorder{Layer: inner, tos: tos, ttl: ttl}, out}
	f.outs.Store(&[]*stream{out})
	return f, nil
}

func (r *recorder) Send(p []byte, flags layer.Flags) (uint64, error) {
	if r.outs.Load() == nil {
		return r.Layer.Send(p, flags)
	}
	at := time.Now() // before the send, so that no reply gets an earlier time
	seq, err := r.Layer.Send(p, flags)
	if err == nil {
		r.sent(at, layer.Dest{}, p)
	}
	return seq, err
}

func (r *recorder) SendTo(p []byte, to layer.Dest, flags layer.Flags) (uint64, error) {
	if r.outs.Load() == nil {
		return r.Layer.SendTo(p, to, flags)
	}
	at := time.Now()
	seq, err := r.Layer.SendTo(p, to, flags)
	if err == nil {
		r.sent(at, to, p)
	}
	return seq, err
}

func (r *recorder) SendBatch(ps [][]byte, flags layer.Flags) (int, uint64, error) {
	if r.outs.Load() == nil {
		return r.Layer.SendBatch(ps, flags)
	}
	at := time.Now()
	n, last, err := r.Layer.SendBatch(ps, flags)
	r.sent(at, layer.Dest{}, ps[:n]...)
	return n, last, err
}

func (r *recorder) add(at time.Time, h *packet.Header, payload []byte, ecn uint8) {
	if outs := r.outs.Load(); outs != nil {
		for _, out := range *outs {
			out.add(at, h, payload, ecn)
		}
	}
}

func (r *recorder) sent(at time.Time, to layer.Dest, ps ...[]byte) {
	local, peer := r.Addrs()
	peer = cmp.Or(to.Peer, peer)
	if to.Local.IsValid() && !to.Local.IsMulticast() {
		local = netip.AddrPortFrom(to.Local, local.Port())
	}
	h := packet.NewHeader(packet.Flow{Src: inFamilyOf(peer, local), Dst: peer, TOS: r.tos, TTL: cmp.Or(r.ttl, defaultTTL)})
	for _, p := range ps {
		r.add(at, &h, p, to.ECN)
	}
}

func (r *recorder) Receive(limit int) (layer.Loan, error) {
	return r.received(r.Layer.Receive(limit))
}

func (r *recorder) TryReceive(limit int) (layer.Loan, error) {
	return r.received(r.Layer.TryReceive(limit))
}

func (r *recorder) received(loan layer.Loan, err error) (layer.Loan, error) {
	if loan == nil || r.outs.Load() == nil {
		return loan, err
	}
	at := time.Now()
	bound, _ := r.Addrs()
	for _, m := range loan.Messages() {
		local := netip.AddrPortFrom(cmp.Or(m.Local, bound.Addr()), bound.Port())
		h := packet.NewHeader(packet.Flow{Src: m.Peer, Dst: inFamilyOf(m.Peer, local), TTL: defaultTTL})
		r.add(at, &h, m.Data, m.ECN)
	}
	return loan, nil
}

// inFamilyOf gives a dual-stack endpoint's wildcard address the peer's family.
func inFamilyOf(peer, local netip.AddrPort) netip.AddrPort {
	switch is4 := peer.Addr().Unmap().Is4(); {
	case is4 == local.Addr().Unmap().Is4():
		return local
	case is4:
		return netip.AddrPortFrom(netip.IPv4Unspecified(), local.Port())
	}
	return netip.AddrPortFrom(netip.IPv6Unspecified(), local.Port())
}

func (f *file) Close(linger time.Duration) error {
	deadline := time.Now().Add(linger)
	err := f.Layer.Close(linger)
	return errors.Join(err, f.out.close(max(time.Until(deadline), grace)))
}

func (f *file) Abort() error {
	err := f.Layer.Abort()
	return errors.Join(err, f.out.close(grace))
}
