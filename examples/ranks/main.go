// Command ranks sums a number from each of several processes, by tagged messages as in
// MPI. It shows Post and Poller.
//
//	ranks 0 5 198.18.0.1:9000 198.18.0.2:9000    # its rank, its number, all addresses
//	ranks 1 7 198.18.0.1:9000 198.18.0.2:9000
//
// Each rank offers its number to every other until that acknowledges it, so ranks may
// start in any order, and datagrams may be lost.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
)

// A message is a tag, and for an offer the number.
const offer, ack byte = 1, 2

const (
	retry = 50 * time.Millisecond
	// A rank that has finished answers repeated offers until none has come for this long.
	linger = 10 * retry
)

func main() {
	if err := start(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func start(args []string) error {
	usage := errors.New("usage: ranks RANK NUMBER ADDRESS:PORT..., with RANK counted from 0")
	if len(args) < 3 {
		return usage
	}
	self, badRank := strconv.Atoi(args[0])
	number, badNumber := strconv.ParseUint(args[1], 10, 32)
	if badRank != nil || badNumber != nil || self < 0 || self >= len(args)-2 {
		return usage
	}
	var addrs []netip.AddrPort
	for _, arg := range args[2:] {
		addr, err := netip.ParseAddrPort(arg)
		if err != nil {
			return fmt.Errorf("%w\n%w", err, usage)
		}
		addrs = append(addrs, addr)
	}
	e, err := dgram.Listen("udp", addrs[self].String())
	if err != nil {
		return err
	}
	defer e.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	total, err := sum(ctx, e, number, slices.Delete(addrs, self, self+1))
	if err == nil {
		fmt.Println(total)
	}
	return err
}

// rank is one process's state. Its maps have the others by their index.
type rank struct {
	e       *dgram.Endpoint
	others  []netip.AddrPort
	numbers map[int]uint64
	acked   map[int]bool
	heard   time.Time // the last offer
}

func sum(ctx context.Context, e *dgram.Endpoint, own uint64, others []netip.AddrPort) (uint64, error) {
	poller, err := dgram.NewPoller()
	if err != nil {
		return 0, err
	}
	defer poller.Close()
	if err := poller.Add(e); err != nil {
		return 0, err
	}
	r := rank{e: e, others: others, numbers: map[int]uint64{}, acked: map[int]bool{}}
	for len(r.numbers) < len(others) || len(r.acked) < len(others) || time.Since(r.heard) < linger {
		if err := errors.Join(ctx.Err(), r.offer(own), r.serve(ctx, poller)); err != nil {
			return 0, fmt.Errorf("with %d of %d numbers: %w", len(r.numbers), len(others), err)
		}
	}
	for _, number := range r.numbers {
		own += number
	}
	return own, nil
}

// offer sends to all that have not answered, in one call.
func (r *rank) offer(number uint64) error {
	parts := [][]byte{{offer}, binary.BigEndian.AppendUint64(nil, number)}
	var ds []dgram.Datagram
	for i, addr := range r.others {
		if !r.acked[i] {
			ds = append(ds, dgram.Datagram{Parts: parts, Peer: addr, Context: uint64(1 + i)})
		}
	}
	_, _, err := r.e.Post(ds, 0)
	return err
}

// serve handles events until it is time to offer again.
func (r *rank) serve(ctx context.Context, poller *dgram.Poller) error {
	ctx, cancel := context.WithTimeout(ctx, retry)
	defer cancel()
	var events [1]dgram.Event
	var done [16]dgram.Completion
	for ctx.Err() == nil {
		if n, _ := poller.Wait(ctx, events[:]); n == 0 { // it fails only as ctx ends
			break
		}
		if events[0].Readable {
			if _, err := r.e.TryRecv(r.take); err != nil {
				return err
			}
		}
		for _, c := range done[:r.e.Completions(done[:])] {
			if c.Context != 0 {
				log.Printf("the offer to %v failed, and will be repeated: %v", r.others[c.Context-1], c.Err)
			}
		}
	}
	return nil
}

func (r *rank) take(m dgram.Message) {
	switch i := slices.Index(r.others, m.Peer); {
	case i < 0:
	case len(m.Data) == 1 && m.Data[0] == ack:
		r.acked[i] = true
	case len(m.Data) == 9 && m.Data[0] == offer:
		r.numbers[i], r.heard = binary.BigEndian.Uint64(m.Data[1:]), time.Now()
		// The Poller flushes it. Should it fail, the offer comes again.
		_, _ = r.e.SendTo([]byte{ack}, m.Peer, dgram.More)
	}
}
