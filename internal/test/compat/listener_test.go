package compat

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/release"
	"github.com/xdpfab/xdpfab/testenv"
)

// An account is what one end of a connection saw.
type account struct {
	Addr                string // the client's
	Confirmed, Received []uint64
	Lost                uint64
}

const messagesEach = 20

// committed says which of a client's messages the server commits: half of those that ask.
func committed(seq uint64) bool { return seq%4 == 0 }

// The clients wait six seconds in silence for the commits that never come, which
// is longer than KeepAlive gives a dead peer.
func TestThousandClientsThroughLoss(t *testing.T) {
	const old, today = 200, 800
	const source = "testdata/framedclients/main.go"
	programs := map[int]string{old: release.Checkout(t, release.First).Program(t, source), today: release.Current(t).Program(t, source)}
	nettest.NoLeaks(t)
	r := nettest.Routed(t, testenv.Options{})
	nettest.Check(t, r.SetLoss(0.1))
	addr := nettest.IPv4.Addr(r.B, 5301)
	c := dgram.Config{Path: dgram.PathXDP, Pack: true, KeepAlive: time.Second, ConfirmTimeout: 6 * time.Second}
	ln := nettest.In(t, r.B.Host, func() (*dgram.Listener, error) { return c.ListenFramed(t.Context(), "udp", addr.String()) })

	var serving sync.WaitGroup
	var served sync.Map
	defer serving.Wait()
	defer ln.Close()
	serving.Go(func() {
		for {
			e, err := ln.AcceptEndpoint(t.Context())
			if err != nil {
				return
			}
			serving.Go(func() {
				if _, twice := served.Swap(e.RemoteAddr().String(), serve(t, e)); twice {
					t.Errorf("%v was accepted twice", e.RemoteAddr())
				}
			})
		}
	})
	var running []*process
	for clients, program := range programs {
		running = append(running, start(t, r.A.Host, program, fmt.Sprint(addr, clients, messagesEach)))
	}
	lines := append(running[0].output(), running[1].output()...)
	nettest.Check(t, ln.Close())
	serving.Wait()

	var clients, confirmed, lost int
	for line := range bytes.Lines(lines) {
		var client account
		nettest.Check(t, json.Unmarshal(line, &client))
		found, _ := served.Load(client.Addr)
		server, _ := found.(account)
		judge(t, client, server, func(seq uint64) bool { return seq%2 == 1 || committed(seq) })
		judge(t, server, client, func(uint64) bool { return true })
		clients, confirmed, lost = clients+1, confirmed+len(client.Confirmed)+len(server.Confirmed), lost+int(client.Lost+server.Lost)
	}
	t.Logf("of %d messages, %d were confirmed and %d lost", 2*clients*messagesEach, confirmed, lost)
	if clients != old+today || confirmed < clients*messagesEach/2 || lost < clients*messagesEach/10 {
		t.Errorf("%d clients, too few confirmations or too little loss", clients)
	}
	if nettest.Attached(t, r.B) {
		t.Error("the program is still attached")
	}
	nettest.ListenUDP(t, r.B.Host, addr)
}

// judge holds what a sender was told against what its receiver saw.
func judge(t *testing.T, sender, receiver account, confirmable func(seq uint64) bool) {
	t.Helper()
	isFalse := func(seq uint64) bool { return !confirmable(seq) || !slices.Contains(receiver.Received, seq) }
	distinct := len(slices.Compact(slices.Sorted(slices.Values(receiver.Received))))
	if slices.ContainsFunc(sender.Confirmed, isFalse) || distinct != len(receiver.Received) || uint64(distinct)+receiver.Lost != messagesEach {
		t.Errorf("the sender saw %+v, and the receiver %+v", sender, receiver)
	}
}

// serve sends one batch of mixed sizes, reads the client's stream, and closes e.
func serve(t *testing.T, e *dgram.Endpoint) account {
	a := account{Addr: e.RemoteAddr().String()}
	var err error
	for i := 0; i < messagesEach && err == nil; i++ {
		_, err = e.Send(append([]byte(a.Addr), make([]byte, 200+i)...), dgram.DeliveryComplete|dgram.More)
	}
	for err == nil {
		_, err = e.Recv(func(m dgram.Message) {
			if a.Received = append(a.Received, m.Seq); string(m.Data) != a.Addr {
				t.Errorf("%s sent %q", a.Addr, m.Data)
			}
			if committed(m.Seq) {
				if err := e.Commit(m.Seq); err != nil {
					t.Error(err)
				}
			}
		})
	}
	a.Lost = e.Stats().Lost
	endErr := e.CloseWrite()
	// The client may have gone with the last acknowledgement lost.
	if closeErr := e.Close(); !errors.Is(err, io.EOF) || endErr != nil && !errors.Is(endErr, dgram.ErrUnconfirmed) {
		t.Errorf("%s: Recv: %v; CloseWrite: %v; Close: %v", a.Addr, err, endErr, closeErr)
	}
	done := make([]dgram.Completion, 4*messagesEach)
	for _, c := range done[:e.Completions(done)] {
		if c.Err == nil {
			a.Confirmed = append(a.Confirmed, c.Seq)
		}
	}
	return a
}

// The first release would refuse a padded packet as malformed.
func TestOldPeerGetsNoPadding(t *testing.T) {
	program := release.Checkout(t, release.First).Program(t, "testdata/framedclients/main.go")
	p := nettest.Pair(t, testenv.Options{})
	addr := nettest.IPv6.Addr(p.B, 5301)
	c := dgram.Config{Path: dgram.PathKernel, Pack: true, MaxDelay: -1}
	ln := nettest.In(t, p.B.Host, func() (*dgram.Listener, error) { return c.ListenFramed(t.Context(), "udp", addr.String()) })
	defer ln.Close()
	client := start(t, p.A.Host, program, fmt.Sprint(addr, 1, 0))
	ctx, cancel := context.WithTimeout(t.Context(), nettest.Patience)
	defer cancel()
	e, err := ln.AcceptEndpoint(ctx)
	nettest.Check(t, err)
	serve(t, e)
	var got account
	if nettest.Check(t, json.Unmarshal(client.output(), &got)); len(got.Received) != messagesEach {
		t.Errorf("the client saw %+v", got)
	}
}
