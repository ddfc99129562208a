package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/internal/tool/stat"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestStatSeesAnotherProcess(t *testing.T) {
	const datagrams = 50
	pair := nettest.Pair(t, testenv.Options{})
	h, xdp := pair.A.Host, dgram.Config{Path: dgram.PathXDP}
	steered, other := nettest.IPv4.Addr(pair.A, 9000), nettest.IPv4.Addr(pair.A, 9001)
	listener := dgramtest.Listen(t, h, xdp, steered)
	dialer := dgramtest.Dial(t, h, xdp, nettest.IPv6.Addr(pair.B, 7))
	socket := nettest.ListenUDP(t, h, other)

	tool(t, h, exit.OK, "stat", "veth0", "-c", "1", "--interval", "10ms").said("198.18.0.1:9000", "[2001:db8::2]:7", "passed to the kernel")
	xdpfab(t, "stat", "veth0").asNobody().in(h).exits(exit.Failure).said("CAP_SYS_ADMIN")

	watch := xdpfab(t, "stat", "veth0", "--json", "--interval", "100ms").in(h).awaits("\n")
	sender := nettest.ListenUDP(t, pair.B.Host, nettest.IPv4.Addr(pair.B, 0))
	for range datagrams {
		_, err := sender.WriteToUDPAddrPort(nil, other)
		nettest.Check(t, err)
		nettest.Read(t, socket)
		_, err = sender.WriteToUDPAddrPort(nil, steered)
		nettest.Check(t, err)
		nettest.Read(t, listener)
	}
	watch.awaits(`"redirected":50,"redirected_pps":0}`)
	nettest.Check(t, listener.Close())
	nettest.Check(t, dialer.Close())
	watch.awaits(`"attached":false`).interrupt().exits(exit.OK)

	// Each rate, over its interval, must add up to what was sent.
	var before stat.Sample
	var redirected, passed float64
	for line := range strings.Lines(watch.stdout.String()) {
		var s stat.Sample
		nettest.Check(t, json.Unmarshal([]byte(line), &s))
		if !before.Time.IsZero() {
			seconds := s.Time.Sub(before.Time).Seconds()
			passed += s.PassedPPS * seconds
			for _, e := range s.Endpoints {
				redirected += e.RedirectedPPS * seconds
			}
		}
		before = s
	}
	if redirected < datagrams-1 || redirected > datagrams+1 || passed < datagrams-1 || passed > 2*datagrams-1 {
		t.Errorf("the rates add up to %.1f redirected and %.1f passed, want %d and a few more", redirected, passed, datagrams)
	}
}
