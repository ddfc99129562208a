package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/xdpfab/xdpfab/bpf"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/testenv"
)

const backlogCount, backlogSize = 1000, 1000

// backloggedCat returns a listener that has received far more than its output has taken.
func backloggedCat(t *testing.T) (listener *process, output *os.File) {
	t.Helper()
	pair := nettest.Pair(t, testenv.Options{})
	addr := nettest.IPv4.Addr(pair.B, 9000)
	r, w, err := os.Pipe()
	nettest.Check(t, err)
	t.Cleanup(func() { _ = r.Close() })
	listener = xdpfab(t, "cat", "-lv", "-i", "veth0", addr.String())
	listener.Stdout = w
	listener.in(pair.B.Host).awaits(onXDP)
	nettest.Check(t, w.Close())
	c := nettest.DialUDP(t, pair.A.Host, addr)
	for i := range backlogCount {
		fmt.Fprint(c, strings.Repeat("x", backlogSize))
		if (i+1)%100 == 0 { // the link's own queue is short
			nettest.Until(t, "the rings to have them", func() bool { return redirected(t, pair.B) > uint64(i) })
		}
	}
	return listener, r
}

func redirected(t *testing.T, l *testenv.Link) uint64 {
	t.Helper()
	status := nettest.In(t, l.Host, func() (bpf.Status, error) { return bpf.Inspect(l.Index) })
	return status.Redirected[status.Rules[0].Base]
}

func TestSignalledCatPrintsWhatItHasReceived(t *testing.T) {
	listener, output := backloggedCat(t)
	listener.interrupt()
	got, err := io.ReadAll(output)
	if err != nil || len(got) != backlogCount*backlogSize {
		t.Errorf("it printed %d bytes: %v", len(got), err)
	}
	listener.exits(exit.OK).said("the kernel carried 0 and 0")
}

func TestSignalledCatCountsWhatItCouldNotPrint(t *testing.T) {
	listener, output := backloggedCat(t)
	listener.interrupt().exits(exit.Shortfall)
	got, err := io.ReadAll(output)
	nettest.Check(t, err)
	listener.said(fmt.Sprintf("%d of %d datagrams printed", len(got)/backlogSize, backlogCount))
}
