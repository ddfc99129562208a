// Command framedpeer is one end of a framed conversation that uses packed and
// single messages, both acknowledgement levels and the end of the stream. It must
// compile against every release.
//
// Usage: framedpeer listen|dial ADDRESS COUNT
//
// The dialer sends COUNT messages and then the listener does. Each prints what it
// receives, and the number of confirmations that it got.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
)

func main() {
	role, address := os.Args[1], os.Args[2]
	count, err := strconv.Atoi(os.Args[3])
	check(err)
	ctx := context.Background()
	c := dgram.Config{Path: dgram.PathXDP, Framed: true, Pack: true, ConfirmTimeout: 20 * time.Second}
	var e *dgram.Endpoint
	if role == "listen" {
		e, err = c.Listen(ctx, "udp", address)
		check(err)
		log.Print("listening on ", address)
		receive(e)
		send(ctx, e, role, count)
	} else {
		e, err = c.Dial(ctx, "udp", address)
		check(err)
		send(ctx, e, role, count)
		receive(e)
	}
	check(e.Close())
}

func send(ctx context.Context, e *dgram.Endpoint, role string, count int) {
	flags := []dgram.Flags{
		dgram.More, dgram.More | dgram.DeliveryComplete, dgram.More | dgram.CommitComplete,
		0, 0, dgram.DeliveryComplete, dgram.CommitComplete,
	}
	asked := 0
	for i := range count {
		f := flags[i%len(flags)]
		_, err := e.Send(fmt.Appendf(nil, "%s %d", role, i), f)
		check(err)
		if f&^dgram.More != 0 {
			asked++
		}
	}
	for range asked {
		var got [1]dgram.Completion
		_, err := e.WaitCompletions(ctx, got[:])
		check(errors.Join(err, got[0].Err))
	}
	check(e.CloseWrite())
	fmt.Println("confirmed", asked)
}

func receive(e *dgram.Endpoint) {
	for {
		var seqs []uint64
		_, err := e.Recv(func(m dgram.Message) {
			fmt.Printf("%d: %s\n", m.Seq, m.Data)
			seqs = append(seqs, m.Seq)
		})
		if errors.Is(err, io.EOF) {
			return
		}
		check(err)
		for _, seq := range seqs {
			check(e.Commit(seq))
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
