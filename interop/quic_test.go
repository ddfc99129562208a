package interop_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/qlog"
	"github.com/quic-go/quic-go/qlogwriter"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/interop/internal/rig"
	"github.com/xdpfab/xdpfab/interop/quicconn"
	"github.com/xdpfab/xdpfab/testenv"
)

const alpn = "interop"

func serverTLS() *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{certificate()}, NextProtos: []string{alpn}}
}

// findings is what quic-go's own trace says that it learnt about the path.
type findings struct {
	mtu atomic.Int64
	ecn atomic.Bool
}

func (f *findings) AddProducer() qlogwriter.Recorder { return f }
func (*findings) Close() error                       { return nil }

func (f *findings) RecordEvent(e qlogwriter.Event) {
	switch e := e.(type) {
	case qlog.MTUUpdated:
		f.mtu.Store(int64(e.Value))
	case qlog.ECNStateUpdated:
		f.ecn.Store(e.State == qlog.ECNStateCapable)
	}
}

func (f *findings) config() *quic.Config {
	return &quic.Config{
		HandshakeIdleTimeout: rig.Patience,
		Tracer:               func(context.Context, bool, quic.ConnectionID) qlogwriter.Trace { return f },
	}
}

// quicPair is both ends of a connection.
type quicPair struct {
	client, server     *quic.Conn
	atClient, atServer findings
}

func connectQUIC(t *testing.T, client, server net.PacketConn, to netip.AddrPort) *quicPair {
	t.Helper()
	transport := func(c net.PacketConn) *quic.Transport {
		tr := &quic.Transport{Conn: c}
		t.Cleanup(func() { rig.Check(t, tr.Close()) })
		return tr
	}
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	q := new(quicPair)
	listener, err := transport(server).Listen(serverTLS(), q.atServer.config())
	rig.Check(t, err)
	trust := &tls.Config{RootCAs: roots(), ServerName: serverName, NextProtos: []string{alpn}}
	q.client, err = transport(client).Dial(ctx, net.UDPAddrFromAddrPort(to), trust, q.atClient.config())
	rig.Check(t, err)
	q.server, err = listener.Accept(ctx)
	rig.Check(t, err)
	return q
}

// echo sends a megabyte there and back on a new stream.
func (q *quicPair) echo(t *testing.T) {
	t.Helper()
	sent, done := make([]byte, 1<<20), make(chan error, 2)
	rand.Read(sent)
	stream, err := q.client.OpenStream()
	rig.Check(t, err)
	rig.Check(t, stream.SetDeadline(time.Now().Add(rig.Patience)))
	go func() {
		_, err := stream.Write(sent)
		done <- errors.Join(err, stream.Close())
	}()
	go func() {
		s, err := q.server.AcceptStream(t.Context())
		if err == nil {
			_, err = io.Copy(s, s)
			err = errors.Join(err, s.Close())
		}
		done <- err
	}()
	got, err := io.ReadAll(stream)
	if err != nil || !bytes.Equal(got, sent) {
		t.Fatalf("%d of %d bytes came back: %v", len(got), len(sent), err)
	}
	rig.Check(t, errors.Join(<-done, <-done))
}

// echoUntil keeps the connection busy, since quic-go learns only while it sends.
func (q *quicPair) echoUntil(t *testing.T, what string, cond func() bool) {
	t.Helper()
	rig.Until(t, what, func() bool {
		q.echo(t)
		return cond()
	})
}

// eachQUICRole connects an endpoint in A, as client and as server, with a kernel
// socket in B. fn also gets the endpoint's end of the connection.
func eachQUICRole(t *testing.T, wrap func(*dgram.Endpoint) net.PacketConn, fn func(*testing.T, *quicPair, *quic.Conn, *dgram.Endpoint)) {
	rig.EachFamily(t, func(t *testing.T, f rig.Family) {
		t.Run("client", func(t *testing.T) {
			p := acquainted(t)
			bypassing(t, p.A, p.B)
			to := f.Addr(p.B, 443)
			e := rig.Dial(t, p.A.Host, fast, to)
			q := connectQUIC(t, wrap(e), rig.ListenUDP(t, p.B.Host, to), to)
			fn(t, q, q.client, e)
		})
		t.Run("server", func(t *testing.T) {
			p := acquainted(t)
			bypassing(t, p.A, p.B)
			to := f.Addr(p.A, 443)
			e := rig.Listen(t, p.A.Host, fast, to)
			q := connectQUIC(t, rig.ListenUDP(t, p.B.Host, f.Addr(p.B, 0)), wrap(e), to)
			fn(t, q, q.server, e)
		})
	})
}

func TestQUICOnABareEndpoint(t *testing.T) {
	eachQUICRole(t, unwrapped, func(t *testing.T, q *quicPair, _ *quic.Conn, _ *dgram.Endpoint) { q.echo(t) })
}

func adaptQUIC(e *dgram.Endpoint) net.PacketConn { return quicconn.New(e) }

func TestQUICThroughTheAdapter(t *testing.T) {
	eachQUICRole(t, adaptQUIC, func(t *testing.T, q *quicPair, ours *quic.Conn, e *dgram.Endpoint) {
		// A sender validates ECN only if its marks leave and the receiver reports them.
		q.echoUntil(t, "ECN and a larger MTU at both ends", func() bool {
			return q.atClient.ecn.Load() && q.atServer.ecn.Load() && q.atClient.mtu.Load() > 1400 && q.atServer.mtu.Load() > 1400
		})
		if s := e.Stats(); !ours.ConnectionState().GSO || s.Kicks >= s.Transmitted {
			t.Errorf("writes were not batched: GSO %v, %+v", ours.ConnectionState().GSO, s)
		}
	})
}

func TestQUICServerRepliesFromTheAddressAsked(t *testing.T) {
	rig.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := acquainted(t)
		second := netip.MustParseAddrPort("198.18.0.77:443")
		rig.Check(t, p.A.AddAddr(netip.PrefixFrom(second.Addr(), 24)))
		e := rig.Listen(t, p.A.Host, dgram.Config{Path: path, Interface: p.A.Name}, netip.MustParseAddrPort("[::]:443"))
		// A connected socket hears no other source.
		client := connectedUDP{rig.DialUDP(t, p.B.Host, second)}
		connectQUIC(t, onlyPacketConn{client}, quicconn.New(e), second).echo(t)
	})
}

type connectedUDP struct{ *net.UDPConn }

func (c connectedUDP) WriteTo(p []byte, _ net.Addr) (int, error) { return c.Write(p) }

type onlyPacketConn struct{ net.PacketConn }

// The router refuses quic-go's larger probes with ICMP errors, which a connected
// endpoint returns from reads and writes.
func TestQUICSurvivesANarrowLossyPath(t *testing.T) {
	const mtu = 1380
	rig.EachPath(t, func(t *testing.T, path dgram.Path) {
		rig.EachFamily(t, func(t *testing.T, f rig.Family) {
			r := rig.Routed(t, testenv.Options{})
			rig.Check(t, errors.Join(r.RouterB.SetMTU(mtu), r.B.SetMTU(mtu), r.SetLoss(0.01)))
			to := f.Addr(r.B, 443)
			e := rig.Dial(t, r.A.Host, dgram.Config{Path: path}, to)
			q := connectQUIC(t, quicconn.New(e), rig.ListenUDP(t, r.B.Host, to), to)
			q.echoUntil(t, "a probe to be refused", func() bool { return e.Stats().ICMPErrors > 0 })
			q.echo(t)
			if found := q.atClient.mtu.Load(); found > int64(f.MaxPayload(mtu)) {
				t.Errorf("quic-go found room for %d bytes, so a probe was fragmented", found)
			}
		})
	})
}

// Without the adapter, quic-go takes any error of a read for the end.
func TestQUICOnABareEndpointSurvivesAnOutage(t *testing.T) {
	rig.EachFamily(t, func(t *testing.T, f rig.Family) {
		r := rig.Routed(t, testenv.Options{})
		to, router := f.Addr(r.B, 443), r.RouterA.Host.Netlink()
		e := rig.Dial(t, r.A.Host, dgram.Config{Interface: r.A.Name}, to)
		q := connectQUIC(t, e, rig.ListenUDP(t, r.B.Host, to), to)
		unreachable := &netlink.Route{Dst: netlink.NewIPNet(to.Addr().AsSlice()), Type: unix.RTN_UNREACHABLE}
		rig.Check(t, router.RouteAdd(unreachable))
		mended := make(chan error, 1)
		go func() {
			for end := time.Now().Add(rig.Patience / 2); e.Stats().ICMPErrors == 0 && time.Now().Before(end); {
				time.Sleep(time.Millisecond)
			}
			time.Sleep(300 * time.Millisecond)
			mended <- router.RouteDel(unreachable)
		}()
		q.echo(t)
		if rig.Check(t, <-mended); e.Stats().ICMPErrors == 0 {
			t.Error("the router sent no error")
		}
		if s := e.Stats(); s.KernelReceived == s.Received {
			t.Errorf("the rings received nothing: %+v", s)
		}
	})
}
