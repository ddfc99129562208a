package main

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/internal/framed/wire"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/testenv"
)

var copies = flag.Int("copies", 8, "how many files to copy through a bad link")

// A fault says how often a relay passes a packet on, and how late.
type fault func(p *wire.Packet) (times int, delay time.Duration)

// relay passes packets between server and whoever else writes to it, and returns its address.
func relay(t *testing.T, l *testenv.Link, server netip.AddrPort, spoil fault) string {
	t.Helper()
	c := nettest.ListenUDP(t, l.Host, nettest.IPv4.Addr(l, 0))
	var running sync.WaitGroup
	running.Go(func() {
		var client netip.AddrPort
		buf := make([]byte, 2048)
		for {
			n, from, err := c.ReadFromUDPAddrPort(buf)
			if err != nil {
				return
			}
			to := client
			if from != server {
				client, to = from, server
			}
			data := bytes.Clone(buf[:n])
			p, _ := wire.Parse(data)
			times, delay := spoil(&p)
			pass := func() { _, _ = c.WriteToUDPAddrPort(data, to) } // a late one finds c closed
			for range times {
				if delay == 0 {
					pass()
				} else {
					time.AfterFunc(delay, pass)
				}
			}
		}
	})
	t.Cleanup(func() {
		_ = c.Close()
		running.Wait()
	})
	return nettest.AddrPort(c.LocalAddr()).String()
}

// badLink delays a fifth of the packets, doubles a tenth, and drops a share of loss.
func badLink(seed uint64, loss float64) fault {
	random := rand.New(rand.NewPCG(seed, 0))
	return func(*wire.Packet) (times int, delay time.Duration) {
		if random.IntN(5) == 0 {
			delay = time.Duration(random.Int64N(int64(5 * time.Millisecond)))
		}
		switch chance := random.Float64(); {
		case chance < loss:
			return 0, 0
		case chance > 0.9:
			return 2, delay
		}
		return 1, delay
	}
}

func dropping(unlucky func(*wire.Packet) bool) fault {
	return func(p *wire.Packet) (int, time.Duration) {
		if unlucky(p) {
			return 0, 0
		}
		return 1, 0
	}
}

// copyThrough starts both ends of a copy in datagrams of 1,000 bytes. A nil output is the
// receiver's usual one.
func copyThrough(t *testing.T, spoil fault, input string, output io.Writer) (sender, receiver *process) {
	t.Helper()
	pair := nettest.Pair(t, testenv.Options{})
	addr := nettest.IPv4.Addr(pair.B, 9000)
	receiver = xdpfab(t, "cat", "-lv", "--framed", addr.String())
	if output != nil {
		receiver.Stdout = output
	}
	receiver.in(pair.B.Host).awaits(" is on ")
	sender = xdpfab(t, "cat", "--framed", "--lines", relay(t, pair.B, addr, spoil))
	return sender.reading(input).in(pair.A.Host), receiver
}

func longLines(n int) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, "%0999d\n", i)
	}
	return b.String()
}

func TestFramedCatRestoresTheOrder(t *testing.T) {
	input := longLines(2000)
	sender, receiver := copyThrough(t, badLink(1, 0), input, nil)
	sender.exits(exit.OK)
	receiver.exits(exit.OK).printed(input)
}

func TestFramedCatCopiesRightOrBothEndsFail(t *testing.T) {
	input := longLines(70) // so half of the copies lose a datagram
	for seed := range uint64(*copies) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			sender, receiver := copyThrough(t, badLink(seed, 0.01), input, nil)
			sent, received := sender.Wait(), receiver.Wait()
			got := receiver.stdout.String()
			t.Logf("whole: %v; sender: %v; receiver: %v", got == input, sent, received)
			if got == input {
				return
			}
			if sent == nil || received == nil || !strings.HasPrefix(input, got) {
				t.Fatalf("a wrong copy of %d bytes", len(got))
			}
			sender.said("has not confirmed")
			receiver.said(fmt.Sprintf("the output ends after byte %d,", len(got)))
		})
	}
}

func TestFramedCatNamesWhatIsMissingAtBothEnds(t *testing.T) {
	const lines = 200
	input := longLines(lines)
	for _, lost := range []uint64{1, 100, lines} {
		t.Run(fmt.Sprint(lost), func(t *testing.T) {
			t.Parallel()
			sender, receiver := copyThrough(t, dropping(func(p *wire.Packet) bool { return p.Type.IsData() && p.Word == lost }), input, nil)
			whole := (lost - 1) * 1000
			receiver.exits(exit.Shortfall).said("1 of the peer's", fmt.Sprintf("after byte %d, where datagram %d is", whole, lost)).printed(input[:whole])
			sender.exits(exit.Failure).said(fmt.Sprintf("not confirmed 1 of %d", lines), fmt.Sprintf("after byte %d, from datagram %d on", whole, lost))
		})
	}
}

func TestFramedCatTakesNoLostAcknowledgementForLoss(t *testing.T) {
	t.Parallel()
	input := longLines(10)
	sender, receiver := copyThrough(t, dropping(func(p *wire.Packet) bool { return p.Type == wire.Delivered }), input, nil)
	sender.exits(exit.OK)
	receiver.exits(exit.OK).printed(input)
}

func TestFramedCatTakesNoSlowOutputForLoss(t *testing.T) {
	t.Parallel()
	input := longLines(100) // more than the pipe holds, and the rest fits the window
	r, w, err := os.Pipe()
	nettest.Check(t, err)
	defer r.Close()
	asked := make(chan struct{})
	ask := sync.OnceFunc(func() { close(asked) })
	sender, receiver := copyThrough(t, func(p *wire.Packet) (int, time.Duration) {
		if p.Type == wire.DataType(wire.Commit) {
			ask()
		}
		return 1, 0
	}, input, w)
	nettest.Check(t, w.Close())
	select {
	case <-asked:
	case <-time.After(nettest.Patience):
		t.Fatal("the sender never asked")
	}
	if got, err := io.ReadAll(r); err != nil || string(got) != input {
		t.Errorf("got %d bytes: %v", len(got), err)
	}
	sender.exits(exit.OK)
	receiver.exits(exit.OK)
}

func TestFramedCatFailsAtBothEndsOnAFullDisk(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	nettest.Check(t, err)
	defer full.Close()
	sender, receiver := copyThrough(t, badLink(1, 0), "short", full)
	receiver.exits(exit.Failure).said("no space left")
	sender.exits(exit.Failure).said("not confirmed 1 of 1")
}
