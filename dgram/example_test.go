package dgram_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"

	"github.com/xdpfab/xdpfab/dgram"
)

// An echo server. Replies queue with More, and leave together when Recv is about
// to wait.
func Example_echoServer() {
	e, err := dgram.Listen("udp", "198.18.0.2:9000")
	if err != nil {
		log.Fatal(err)
	}
	defer e.Close()
	log.Println("path:", e.Info().Path, e.Info().Reason)

	echo := func(m dgram.Message) {
		if _, err := e.SendMsg(m, dgram.More); err != nil {
			log.Print(err)
		}
	}
	for {
		if _, err := e.Recv(echo); err != nil {
			log.Print(err)
			return
		}
	}
}

// A sender that batches, and learns which datagrams failed after they were
// accepted.
func Example_batchingSender() {
	e, err := dgram.Dial("udp", "198.18.0.2:9000")
	if err != nil {
		log.Fatal(err)
	}
	defer e.Close()

	var done [64]dgram.Completion
	report := func() {
		for n := e.Completions(done[:]); n > 0; n = e.Completions(done[:]) {
			for _, c := range done[:n] {
				// Seq is 0 for an ICMP error, which belongs to no datagram.
				log.Printf("datagram %d to %v: %v", c.Seq, c.Peer, c.Err)
			}
		}
	}

	var buf []byte
	for tick := range 100 {
		for sensor := range 50 {
			buf = fmt.Appendf(buf[:0], "tick %d sensor %d", tick, sensor)
			if _, err := e.Send(buf, dgram.More); err != nil {
				log.Print(err) // not accepted, so it gets no completion
			}
		}
		e.Flush()
		report()
	}

	// After CloseWrite every datagram has its outcome.
	if err := e.CloseWrite(); err != nil {
		log.Print(err)
	}
	report()
	s := e.Stats()
	fmt.Println(s.Transmitted, "of", s.Accepted, "left this host")
}

// A framed stream with an end: the receiver reads io.EOF, and then knows exactly
// how many messages it missed.
func Example_framedShutdown() {
	ctx := context.Background()
	cfg := dgram.Config{Framed: true}

	// On one host:
	send := func() error {
		e, err := cfg.Dial(ctx, "udp", "198.18.0.2:9000")
		if err != nil {
			return err
		}
		defer e.Close()
		for i := range 1000 {
			if _, err := e.Send(fmt.Append(nil, "record ", i), dgram.More); err != nil {
				return err
			}
		}
		return e.CloseWrite() // nil once the peer has acknowledged the end
	}

	// On the other:
	receive := func() error {
		e, err := cfg.Listen(ctx, "udp", "198.18.0.2:9000")
		if err != nil {
			return err
		}
		defer e.Close()
		for err == nil {
			_, err = e.Recv(func(m dgram.Message) { fmt.Printf("%s\n", m.Data) })
		}
		if !errors.Is(err, io.EOF) {
			return err
		}
		fmt.Println("lost:", e.Stats().Lost)
		return nil
	}

	sent := make(chan error, 1)
	go func() { sent <- send() }()
	if err := errors.Join(receive(), <-sent); err != nil {
		log.Fatal(err)
	}
}
