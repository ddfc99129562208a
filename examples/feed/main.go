// Feed is a market-data handler for an A/B feed: the same numbered datagrams come on
// two multicast lines, and the first copy of each counts. It reports the numbers that
// neither line brought, and how long datagrams waited to be read.
//
//	feed eth0 239.1.1.1:9000 eth1 239.1.1.2:9000
//
// A datagram begins with its number, from 1, in 8 big-endian bytes. The number 0
// ends the day.
package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"os"
	"runtime"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
)

// patience is how long a missing number may lag behind on the other line.
const patience = 50 * time.Millisecond

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: feed INTERFACE GROUP:PORT INTERFACE GROUP:PORT")
	}
	var lines []*dgram.Endpoint
	for i := 1; i < 5; i += 2 {
		cfg := dgram.Config{Interface: os.Args[i], SoleMember: true, Timestamps: true}
		e, err := cfg.Listen(context.Background(), "udp", os.Args[i+1])
		if err != nil {
			log.Fatal(err)
		}
		log.Printf("%s: path %v: %s", os.Args[i], e.Info().Path, e.Info().Reason)
		lines = append(lines, e)
	}
	if err := handle(lines, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func handle(lines []*dgram.Endpoint, out io.Writer) error {
	var (
		next, taken = uint64(1), 0
		early       = map[uint64]time.Time{} // what has come ahead of next, and when
		longest     time.Duration
		ended       time.Time
	)
	take := func(m dgram.Message) {
		if len(m.Data) < 8 {
			return
		}
		switch n := binary.BigEndian.Uint64(m.Data); {
		case n == 0:
			ended = m.Time()
		case n >= next && early[n].IsZero():
			early[n], longest = m.Time(), max(longest, time.Since(m.Time()))
			taken++ // a real handler would keep m.Data, and apply it in order below
		}
	}
	for {
		now, got := time.Now(), 0
		for _, e := range lines {
			n, err := e.TryRecv(take)
			if err != nil {
				return err
			}
			got += n
		}
		for ; !early[next].IsZero(); next++ {
			delete(early, next)
		}
		if got > 0 {
			continue // a gap is judged only once both lines are read to their end
		}
		first := uint64(0)
		for n := range early {
			if first == 0 || n < first {
				first = n
			}
		}
		if first != 0 && now.Sub(early[first]) > patience {
			fmt.Fprintf(out, "gap: %d to %d\n", next, first-1)
			next = first
		} else if first == 0 && !ended.IsZero() && now.Sub(ended) > patience {
			fmt.Fprintf(out, "%d datagrams; the longest waited %v\n", taken, longest)
			return nil
		}
		runtime.Gosched()
	}
}
