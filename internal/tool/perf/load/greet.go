// Package load has the loops that drive a transport and count what arrives.
//
// A message begins with its number, counted from 1. Number 0 is the greeting.
package load

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/xdpfab/xdpfab/internal/tool/perf/transport"
)

// MinSize is the room for a message's number.
const MinSize = 8

const (
	greetEvery = 100 * time.Millisecond
	greetFor   = 5 * time.Second
)

// stampAll numbers the messages in buf on from last, and returns the new last.
func stampAll(buf []byte, size int, last uint64) uint64 {
	for at := 0; at < len(buf); at += size {
		last++
		binary.LittleEndian.PutUint64(buf[at:], last)
	}
	return last
}

// number returns the number of a message of the right size.
func number(p []byte, size int) (seq uint64, ok bool) {
	if len(p) != size {
		return 0, false
	}
	return binary.LittleEndian.Uint64(p), true
}

func timedOut(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }

// Greet sends greetings until one is answered. After that both ends are
// connected and know their next hop, so none of that is measured.
func Greet(c transport.Conn, size int) error {
	hello, answered := make([]byte, size), false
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

// Accept waits for a greeting, connects to its sender and answers it.
func Accept(c transport.Conn, size int) error {
	p := make([]byte, size+1)
	for {
		n, peer, err := c.ReadFromUDPAddrPort(p)
		if err != nil {
			return err
		}
		if seq, ok := number(p[:n], size); !ok || seq != 0 {
			continue
		}
		if err := c.Connect(peer); err != nil {
			return err
		}
		return c.Send(p[:n])
	}
}
