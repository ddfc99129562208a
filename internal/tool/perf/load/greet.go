// Package load has the loops that drive a transport and count what arrives.
//
// A message begins with its number, counted from 1. Number 0 is the greeting.
// Where there is room, the sender's clock follows.
package load

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
)

const (
	greetEvery = 100 * time.Millisecond
	greetFor   = 5 * time.Second
)

func timedOut(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }

// Greet sends greetings until one is answered. After that both ends are
// connected and know their next hop, so none of that is measured.
func Greet(c transport.Conn, size transport.Size) error {
	hello, answered := greeting(size), false
	for start := time.Now(); time.Since(start) < greetFor; {
		err := cmp.Or(c.SetDeadline(time.Now().Add(greetEvery)), c.Send(hello))
		if err == nil {
			err = c.Recv(func([]byte) { answered = true })
		}
		if answered {
			return c.SetDeadline(time.Time{})
		}
		if unlessTimeout(err) != nil {
			return err
		}
	}
	return fmt.Errorf("no datagram came back within %v: let UDP of this size through to the listener's port, and back", greetFor)
}

// Lead greets in volleys for d. Single round trips on a slow link or host would be too
// little traffic to earn the rings.
func Lead(c transport.Conn, size transport.Size, d time.Duration) error {
	const volley = 32
	if d == 0 {
		return nil
	}
	hello := greeting(size)
	for start := time.Now(); time.Since(start) < d; {
		for range volley - 1 {
			if err := c.Send(hello); err != nil {
				return err
			}
		}
		if err := Greet(c, size); err != nil {
			return err
		}
	}
	return awaitSilence(c)
}

// awaitSilence takes the answers that are still to come, so that no measured message
// queues behind a greeting.
func awaitSilence(c transport.Conn) error {
	const silence = 20 * time.Millisecond
	for {
		err := cmp.Or(c.SetDeadline(time.Now().Add(silence)), c.Recv(func([]byte) {}))
		if err != nil {
			return cmp.Or(unlessTimeout(err), c.SetDeadline(time.Time{}))
		}
	}
}

// Accept waits for a greeting, connects to its sender and answers it. If only is
// valid, it ignores every other address.
func Accept(c transport.Conn, size transport.Size, only netip.Addr) error {
	p := make([]byte, size.Max+1)
	for {
		n, peer, err := c.ReadFromUDPAddrPort(p)
		if err != nil {
			return err
		}
		if seq, ok := number(p[:n], size); !ok || seq != 0 {
			continue
		}
		if only.IsValid() && peer.Addr().Unmap().WithZone("") != only.WithZone("") {
			continue
		}
		if err := c.Connect(peer); err != nil {
			return err
		}
		return c.Send(greeting(size))
	}
}
