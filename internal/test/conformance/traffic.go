package conformance

import (
	"bytes"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
)

// The peer's kernel verifies lengths and checksums, and drops what is wrong.
func echoEverySize(t *testing.T, env Env) {
	f := dial(t, env)
	var sizes []int
	for size := 0; size < env.maxPayload(); size += env.Stride {
		sizes = append(sizes, size)
	}
	sizes = append(sizes, env.maxPayload())

	for _, size := range sizes {
		want := payload(uint64(size), size)
		f.must(f.count(f.Send(want, 0)))
		got, from := nettest.Read(t, f.peer)
		if !bytes.Equal(got, want) || from != nettest.AddrPort(f.LocalAddr()) {
			t.Fatalf("size %d: the peer got %x from %v", size, got, from)
		}
		f.feed(f.peer, got)
		f.hear(f.peer, want)
	}
	f.settled(0)

	s, all := f.Stats(), uint64(len(sizes))
	viaKernel := all
	if env.Config.Path == dgram.PathXDP {
		viaKernel = 0
	}
	if s.Received != all || s.Dropped != 0 || s.KernelSent != viaKernel || s.KernelReceived != viaKernel {
		t.Fatalf("stats are %+v after %d echoes, want %d each way through the kernel", s, all, viaKernel)
	}
}

// Two senders, two receivers and an observer share the endpoint, while the peer
// echoes. Every datagram must come back once, and every seq be given once.
func fullDuplex(t *testing.T, env Env) {
	const senders = 2
	each := uint64(max(2000/env.Stride, 200))
	f := dial(t, env)
	credit := make(chan struct{}, window)
	var (
		mu         sync.Mutex
		seqs, back []uint64
		workers    sync.WaitGroup
	)
	defer workers.Wait()
	done := make(chan struct{})
	defer close(done)
	defer f.Abort() //nolint:errcheck // it only ends the workers
	note := func(list *[]uint64, n uint64) {
		mu.Lock()
		defer mu.Unlock()
		*list = append(*list, n)
	}

	send := func(first uint64) {
		for _, id := range span(first, first+each-1) {
			select {
			case credit <- struct{}{}:
			case <-done:
				return
			}
			flags := []dgram.Flags{dgram.More, asking, 0}[id%3]
			seq, err := f.Send(payload(id, 8+int(id*37%(large-8))), flags)
			if err != nil {
				t.Error(err)
				return
			}
			note(&seqs, seq)
		}
	}
	take := func(m dgram.Message) {
		id, intact := idOf(m.Data)
		if !intact {
			t.Errorf("damaged echo %x", m.Data)
		}
		note(&back, id)
		select {
		case <-credit:
		default: // a duplicate, which the count shows
		}
	}
	for i := range uint64(senders) {
		workers.Go(func() { send(1 + i*each) })
		workers.Go(func() {
			for err := error(nil); err == nil; {
				_, err = f.Recv(take)
			}
		})
	}
	workers.Go(func() {
		for f.wait(t.Context()) == nil {
			_, _ = f.Info(), f.Stats()
		}
	})

	all := span(1, senders*each)
	for range all {
		p, _ := nettest.Read(t, f.peer)
		f.feed(f.peer, p)
	}
	nettest.Until(t, fmt.Sprint(len(all), " echoes"), func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(back) >= len(all) && len(seqs) == len(all)
	})
	f.last = senders * each
	f.settled(0)
	mu.Lock()
	defer mu.Unlock()
	if slices.Sort(back); !slices.Equal(back, all) {
		t.Errorf("the echoes are not the datagrams sent: %v", back)
	}
	if slices.Sort(seqs); !slices.Equal(seqs, all) {
		t.Errorf("the seqs do not count from 1: %v", seqs)
	}
}
