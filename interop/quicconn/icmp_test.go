package quicconn_test

import (
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/interop/internal/rig"
	"github.com/xdpfab/xdpfab/interop/quicconn"
	"github.com/xdpfab/xdpfab/testenv"
)

// icmpAbout returns an ICMP error that quotes a UDP datagram.
func icmpAbout(t *testing.T, kind ipv4.ICMPType, code int, from, to netip.AddrPort) []byte {
	t.Helper()
	quote, err := (&ipv4.Header{
		Version: 4, Len: 20, TotalLen: 28, TTL: 64, Protocol: syscall.IPPROTO_UDP, Src: from.Addr().AsSlice(), Dst: to.Addr().AsSlice(),
	}).Marshal()
	rig.Check(t, err)
	for _, field := range []uint16{from.Port(), to.Port(), 8, 0} {
		quote = binary.BigEndian.AppendUint16(quote, field)
	}
	mtu := binary.BigEndian.AppendUint32(nil, 1400) // only "fragmentation needed" reads it
	packet, err := (&icmp.Message{Type: kind, Code: code, Body: &icmp.RawBody{Data: append(mtu, quote...)}}).Marshal(nil)
	rig.Check(t, err)
	return packet
}

func TestNoKindOfICMPErrorFailsACall(t *testing.T) {
	const unreachable = ipv4.ICMPTypeDestinationUnreachable
	soft := []syscall.Errno{syscall.ENETUNREACH, syscall.EHOSTUNREACH, syscall.EOPNOTSUPP} // a socket's calls never return these
	rig.EachPath(t, func(t *testing.T, path dgram.Path) {
		p := rig.Pair(t, testenv.Options{})
		peer := rig.Echo(t, p.B.Host, rig.IPv4.Addr(p.B, 443))
		router := rig.Open(t, p.B.Host, func() (net.PacketConn, error) { return net.ListenPacket("ip4:icmp", p.B.IPv4.String()) })
		e := rig.Dial(t, p.A.Host, dgram.Config{Path: path}, peer)
		c, buf := quicconn.New(e), make([]byte, 100)
		rig.Check(t, c.SetDeadline(time.Now().Add(rig.Patience)))

		for _, tc := range []struct {
			kind ipv4.ICMPType
			code int
			want syscall.Errno
		}{
			{unreachable, 0, syscall.ENETUNREACH}, {unreachable, 1, syscall.EHOSTUNREACH}, {unreachable, 2, syscall.ENOPROTOOPT},
			{unreachable, 3, syscall.ECONNREFUSED}, {unreachable, 4, syscall.EMSGSIZE}, {unreachable, 5, syscall.EOPNOTSUPP},
			{unreachable, 7, syscall.EHOSTDOWN}, {unreachable, 8, syscall.ENONET}, {ipv4.ICMPTypeParameterProblem, 0, syscall.EPROTO},
		} {
			provoke := func() {
				t.Helper()
				_, err := router.WriteTo(icmpAbout(t, tc.kind, tc.code, rig.AddrPort(e.LocalAddr()), peer), &net.IPAddr{IP: p.A.IPv4.AsSlice()})
				rig.Check(t, err)
				var got [1]dgram.Completion
				rig.Until(t, "the ICMP error", func() bool { return e.Completions(got[:]) == 1 })
				if !errors.Is(got[0].Err, tc.want) {
					t.Fatalf("%v, code %d, completed with %v, want %v", tc.kind, tc.code, got[0].Err, tc.want)
				}
			}
			provoke()
			var want error = tc.want
			if slices.Contains(soft, tc.want) {
				want = nil
			}
			if _, err := e.TryRecv(func(dgram.Message) {}); !errors.Is(err, want) {
				t.Fatalf("without the adapter, TryRecv after %v gave %v, want %v", tc.want, err, want)
			}
			provoke()
			if _, _, err := c.WriteMsgUDP([]byte("ping"), nil, nil); err != nil {
				t.Fatalf("the write after %v failed: %v", tc.want, err)
			}
			provoke()
			if n, _, _, _, err := c.ReadMsgUDP(buf, nil); err != nil || string(buf[:n]) != "ping" {
				t.Fatalf("the read after %v gave %q, %v", tc.want, buf[:n], err)
			}
		}
		if s := e.Stats(); (s.KernelReceived < s.Received) != (path == dgram.PathXDP) {
			t.Errorf("the stats are %+v", s)
		}

		if _, err := c.ReadBatch(make([]ipv4.Message, 1), syscall.MSG_OOB); !errors.Is(err, syscall.EINVAL) {
			t.Errorf("a bad flag gave %v, want EINVAL", err)
		}
	})
}
