// Command framedclients is many framed clients of one server. It must compile
// against every release.
//
// Usage: framedclients ADDRESS CLIENTS MESSAGES
//
// Each client sends its own address MESSAGES times, the odd seqs for delivery and
// the even ones for commit. It reads to the end of the server's stream, and prints
// what it saw as a line of JSON.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
)

type account struct {
	Addr                string
	Confirmed, Received []uint64
	Lost                uint64
}

func main() {
	clients, err := strconv.Atoi(os.Args[2])
	check(err)
	messages, err := strconv.Atoi(os.Args[3])
	check(err)
	c := dgram.Config{Path: dgram.PathKernel, Framed: true, Pack: true, ConfirmTimeout: 6 * time.Second}
	var all sync.WaitGroup
	endpoints, accounts := make([]*dgram.Endpoint, clients), make([]account, clients)
	for i := range clients {
		endpoints[i], err = c.Dial(context.Background(), "udp", os.Args[1])
		check(err)
		accounts[i].Addr = endpoints[i].LocalAddr().String()
		all.Go(func() { receive(endpoints[i], &accounts[i]) })
		all.Go(func() { send(endpoints[i], &accounts[i], messages) })
	}
	all.Wait()
	for i, e := range endpoints {
		check(e.Close())
		check(json.NewEncoder(os.Stdout).Encode(accounts[i]))
	}
}

func send(e *dgram.Endpoint, a *account, messages int) {
	for i := range messages {
		_, err := e.Send([]byte(a.Addr), []dgram.Flags{dgram.DeliveryComplete | dgram.More, dgram.CommitComplete}[i%2])
		check(err)
	}
	for range messages {
		var got [1]dgram.Completion
		_, err := e.WaitCompletions(context.Background(), got[:])
		if check(err); got[0].Err == nil {
			a.Confirmed = append(a.Confirmed, got[0].Seq)
		} else if !errors.Is(got[0].Err, dgram.ErrUnconfirmed) {
			check(got[0].Err)
		}
	}
	check(e.CloseWrite())
}

func receive(e *dgram.Endpoint, a *account) {
	for {
		_, err := e.Recv(func(m dgram.Message) {
			if string(m.Data[:len(a.Addr)]) != a.Addr {
				check(fmt.Errorf("%s got %q", a.Addr, m.Data))
			}
			a.Received = append(a.Received, m.Seq)
		})
		if errors.Is(err, io.EOF) {
			a.Lost = e.Stats().Lost
			return
		}
		check(err)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
