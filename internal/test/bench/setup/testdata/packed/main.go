// Command packed is one end of a stream of packed messages of 16 to 256 bytes, on the
// kernel path. It must compile against every release.
//
// Usage: packed send|receive ADDRESS
//
// The sender stays a few batches ahead of the receiver, which fails if a message is
// lost, and otherwise prints the messages that it got in a second.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
)

const (
	duration = 300 * time.Millisecond
	batch    = 256 // messages, which fill about 26 packets
	// The receiver answers once for each step of batches, and the sender is at most
	// ahead answers ahead.
	step, ahead = 8, 4
)

func main() {
	c := dgram.Config{Path: dgram.PathKernel, Framed: true, Pack: true, ConfirmTimeout: 10 * time.Second}
	open, work := c.Dial, send
	if os.Args[1] == "receive" {
		open, work = c.Listen, receive
	}
	e, err := open(context.Background(), "udp", os.Args[2])
	check(err)
	check(e.SetDeadline(time.Now().Add(20 * time.Second)))
	work(e)
	check(e.Close())
}

func send(e *dgram.Endpoint) {
	// So many sizes that the CPU cannot learn them.
	random, text := rand.New(rand.NewPCG(1, 1)), make([]byte, 256)
	messages := make([][]byte, 256*batch)
	for i := range messages {
		messages[i] = text[:16+random.IntN(241)]
	}
	var end time.Time
	for sent := 0; end.IsZero() || time.Now().Before(end); sent++ {
		if sent%step == 0 && sent >= step*ahead {
			_, err := e.Read(nil)
			if check(err); end.IsZero() {
				end = time.Now().Add(duration)
			}
		}
		first := sent * batch % len(messages)
		_, _, err := e.SendBatch(messages[first:first+batch], 0)
		check(err)
		for sent == 0 && e.Stats().Transmitted == 0 {
			time.Sleep(time.Millisecond) // until the receiver has started
		}
	}
	check(e.CloseWrite())
	for err := error(nil); !errors.Is(err, io.EOF); _, err = e.Read(nil) {
		check(err)
	}
}

func receive(e *dgram.Endpoint) {
	var start time.Time
	for got, answered := 0, 0; ; {
		n, err := e.Recv(func(dgram.Message) {})
		if errors.Is(err, io.EOF) {
			if lost := e.Stats().Lost; lost > 0 {
				log.Fatalf("%d messages were lost", lost)
			}
			fmt.Print(float64(got) / time.Since(start).Seconds())
			return
		}
		if check(err); got == 0 {
			start = time.Now()
		}
		for got += n; got-answered >= step*batch; answered += step * batch {
			_, err := e.Write(nil)
			check(err)
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
