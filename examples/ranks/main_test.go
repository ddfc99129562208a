package main

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestEveryRankGetsTheSumThoughTheyStartApart(t *testing.T) {
	nettest.NoLeaks(t)
	p := nettest.Pair(t, testenv.Options{})
	links := []*testenv.Link{p.A, p.B, p.A, p.B}
	var addrs []netip.AddrPort
	for i, l := range links {
		addrs = append(addrs, nettest.IPv4.Addr(l, uint16(9000+i)))
	}
	ctx, cancel := context.WithTimeout(t.Context(), nettest.Patience)
	defer cancel()
	var ranks sync.WaitGroup
	defer ranks.Wait()
	for i, l := range links {
		e := dgramtest.Listen(t, l.Host, dgram.Config{}, addrs[i])
		ranks.Go(func() {
			if total, err := sum(ctx, e, 1<<i, slices.Delete(slices.Clone(addrs), i, i+1)); total != 15 || err != nil {
				t.Errorf("rank %d has %d and %v", i, total, err)
			}
		})
		time.Sleep(retry / 2) // so that the first offers find closed ports
	}
}
