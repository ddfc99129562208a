package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestClientsShareTheStore(t *testing.T) {
	nettest.NoLeaks(t)
	p := nettest.Pair(t, testenv.Options{})
	addr := nettest.IPv4.Addr(p.B, 9000)
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() { ended <- p.B.Host.Do(func() error { return run(ctx, addr.String()) }) }()

	clients := make([]*dgram.Endpoint, 3)
	for i := range clients {
		e := dgramtest.Dial(t, p.A.Host, dgram.Config{Framed: true, ConfirmTimeout: nettest.Patience}, addr)
		nettest.Check(t, e.SetDeadline(time.Now().Add(nettest.Patience)))
		_, err := e.Send(fmt.Appendf(nil, "key %d=value %d\n", i, i), dgram.CommitComplete)
		nettest.Check(t, errors.Join(err, dgramtest.Completions(t, e, 1)[0].Err))
		clients[i] = e
	}
	buf := make([]byte, 100)
	for i, want := range []string{"key 1=value 1\n", "key 2=value 2\n", "key 3=\n"} {
		_, err := fmt.Fprint(clients[i], "key ", i+1)
		nettest.Check(t, err)
		if n, err := clients[i].Read(buf); err != nil || string(buf[:n]) != want {
			t.Errorf("read %q, %v; want %q", buf[:n], err, want)
		}
	}

	// The server ends its stream after the client's, and when it stops.
	nettest.Check(t, clients[0].CloseWrite())
	for _, e := range clients {
		if _, err := e.Read(buf); !errors.Is(err, io.EOF) {
			t.Errorf("read: %v, want io.EOF", err)
		}
		stop()
	}
	stop()
	nettest.Check(t, <-ended)
}
