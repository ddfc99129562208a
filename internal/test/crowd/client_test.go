package crowd

import (
	"bytes"
	"errors"
	"io"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/internal/test/nettest/dgramtest"
	"github.com/xdpfab/xdpfab/testenv"
)

// call runs clients in h until both streams of each have ended, and returns what they saw.
func call(t *testing.T, h *testenv.Host, server netip.AddrPort, clients int) []account {
	c := dgram.Config{Path: dgram.PathKernel, Framed: true, Pack: true, ConfirmTimeout: 6 * time.Second}
	endpoints := make([]*dgram.Endpoint, clients)
	accounts := make([]account, clients)
	var all sync.WaitGroup
	for i := range clients {
		e := dgramtest.Dial(t, h, c, server)
		endpoints[i] = e
		accounts[i].Addr = e.LocalAddr().String()
		for _, work := range []func(*testing.T, *dgram.Endpoint, *account) error{receive, send} {
			all.Go(func() {
				if err := work(t, e, &accounts[i]); err != nil {
					t.Errorf("%s: %v", accounts[i].Addr, err)
					_ = e.Abort() // ends its other half
				}
			})
		}
	}
	all.Wait()
	for _, e := range endpoints {
		nettest.Check(t, e.Close())
	}
	return accounts
}

// send sends the client's own address: the odd seqs for delivery, the even ones for commit.
func send(t *testing.T, e *dgram.Endpoint, a *account) error {
	flags := []dgram.Flags{dgram.DeliveryComplete | dgram.More, dgram.CommitComplete}
	for i := range messagesEach {
		if _, err := e.Send([]byte(a.Addr), flags[i%2]); err != nil {
			return err
		}
	}
	for range messagesEach {
		var got [1]dgram.Completion
		if _, err := e.WaitCompletions(t.Context(), got[:]); err != nil {
			return err
		}
		switch err := got[0].Err; {
		case err == nil:
			a.Confirmed = append(a.Confirmed, got[0].Seq)
		case !errors.Is(err, dgram.ErrUnconfirmed):
			return err
		}
	}
	return e.CloseWrite()
}

// receive reads to the end of the server's stream.
func receive(t *testing.T, e *dgram.Endpoint, a *account) error {
	for {
		_, err := e.Recv(func(m dgram.Message) {
			if !bytes.HasPrefix(m.Data, []byte(a.Addr)) {
				t.Errorf("%s got %q", a.Addr, m.Data)
			}
			a.Received = append(a.Received, m.Seq)
		})
		if errors.Is(err, io.EOF) {
			a.Lost = e.Stats().Lost
			return nil
		}
		if err != nil {
			return err
		}
	}
}
