package main

import (
	"net"
	"net/netip"
	"sync/atomic"
	"testing"

	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/testenv"
)

// A relay closes its port while it holds the acknowledgement of the listener's end mark.
func TestFramedCatOutlastsARefusalThatOvertakesTheLastAcknowledgement(t *testing.T) {
	t.Parallel()
	pair := nettest.Pair(t, testenv.Options{})
	addr, relay := nettest.IPv4.Addr(pair.B, 9000), nettest.IPv4.Addr(pair.A, 9001)
	listener := xdpfab(t, "cat", "-lv", "--framed", addr.String()).reading("answer")
	listener.in(pair.B.Host).awaits(" is on ")
	front, back := nettest.ListenUDP(t, pair.A.Host, relay), nettest.DialUDP(t, pair.A.Host, addr)
	dialer := xdpfab(t, "cat", "--framed", relay.String()).reading("question").in(pair.A.Host)

	packet, caller := nettest.Read(t, front)
	// The listener must have the dialer's whole stream too, or the refusal rightly ends its read.
	var listenerHasAll atomic.Bool
	go relayAnswers(back, front, caller, &listenerHasAll)
	for held := []byte(nil); ; packet, _ = nettest.Read(t, front) {
		if isEndAck(packet) {
			held = packet
		} else {
			_, err := back.Write(packet)
			nettest.Check(t, err)
		}
		if held != nil && listenerHasAll.Load() {
			packet = held
			break
		}
	}
	refused := nettest.Counters(t, pair.A.Host).NoPorts
	nettest.Check(t, back.Close())
	nettest.Until(t, "repeats are refused", func() bool { return nettest.Counters(t, pair.A.Host).NoPorts >= refused+3 })

	back = nettest.ListenUDP(t, pair.A.Host, netip.MustParseAddrPort(back.LocalAddr().String()))
	go relayAnswers(back, front, caller, &listenerHasAll)
	go func() {
		buf := make([]byte, 2048)
		for n, err := copy(buf, packet), error(nil); err == nil; n, err = front.Read(buf) {
			_, _ = back.WriteToUDPAddrPort(buf[:n], addr)
		}
	}()
	listener.exits(exit.OK).printed("question")
	dialer.exits(exit.OK).printed("answer")
}

func isEndAck(packet []byte) bool {
	p, err := wire.Parse(packet)
	return err == nil && p.Type == wire.EndAck
}

// relayAnswers notes an acknowledgement of the caller's end mark, and drops the first, so
// that the caller stays and speaks again.
func relayAnswers(back, front *net.UDPConn, caller netip.AddrPort, acknowledged *atomic.Bool) {
	buf := make([]byte, 2048)
	for n, err := back.Read(buf); err == nil; n, err = back.Read(buf) {
		if !isEndAck(buf[:n]) || acknowledged.Swap(true) {
			_, _ = front.WriteToUDPAddrPort(buf[:n], caller)
		}
	}
}
