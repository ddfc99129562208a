package main

import (
	"fmt"
	"testing"

	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestFramedCatNoticesAKilledSender(t *testing.T) {
	pair := nettest.Pair(t, testenv.Options{})
	listener := xdpfab(t, "cat", "-lv", "-i", "veth0", "--framed", "198.18.0.2:9000").in(pair.B.Host).awaits(onXDP)
	dialer := xdpfab(t, "cat", "--framed", "198.18.0.2:9000")
	input := dialer.pipe()
	dialer.in(pair.A.Host)
	fmt.Fprint(input, "half")
	listener.awaits("half")
	nettest.Check(t, dialer.Process.Kill())
	dialer.exits(-1)
	listener.exits(exit.Failure).printed("half")
}
