package main

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestReportsWhatNeitherLineBrought(t *testing.T) {
	const late = 300 * time.Millisecond
	here, exchange := nettest.Host(t), nettest.Host(t)
	var lines []*dgram.Endpoint
	for i, lost := range [][]uint64{{3, 4, 10, 11, 12}, {5, 11, 12, 13}} {
		near, far, err := testenv.Join(here, exchange, uint8(i), testenv.Options{})
		nettest.Check(t, err)
		group := netip.AddrPortFrom(netip.AddrFrom4([4]byte{239, 1, 1, byte(1 + i)}), 9000)
		e := dgramtest.Listen(t, here, dgram.Config{Interface: near.Name, SoleMember: true, Timestamps: true}, group)
		lines = append(lines, e)
		sender := nettest.ListenUDP(t, exchange, netip.AddrPortFrom(far.IPv4, 0))
		for n := range uint64(21) {
			if n = (n + 1) % 21; !slices.Contains(lost, n) {
				_, err := sender.WriteToUDPAddrPort(binary.BigEndian.AppendUint64(nil, n), group)
				nettest.Check(t, err)
			}
		}
	}
	time.Sleep(late)
	var out strings.Builder
	nettest.Check(t, handle(lines, &out))
	var text string
	_, err := fmt.Sscanf(out.String(), "gap: 11 to 12\n18 datagrams; the longest waited %s\n", &text)
	if waited, _ := time.ParseDuration(text); err != nil || waited < late-50*time.Millisecond {
		t.Errorf("the report is %q", out.String())
	}
	for _, e := range lines {
		if s := e.Stats(); s.Received == 0 || s.KernelReceived != 0 {
			t.Errorf("a line has the stats %+v", s)
		}
	}
}
