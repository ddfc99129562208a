// Command requests is a framed request server: a key-value store that serves any
// number of clients on one port.
//
//	sudo requests 198.18.0.2:9000
//	printf 'colour=blue\ncolour\n' | xdpfab cat --framed --lines 198.18.0.2:9000
//
// Each message is a request. KEY=VALUE stores a value, and is committed once it is
// stored, so a client that sends it with CommitComplete learns of that. KEY alone is
// answered with KEY=VALUE. A request or an answer can be lost: the client asks again.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: requests HOST:PORT")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1])
	if stop(); err != nil {
		log.Fatal(err)
	}
}

// run serves until ctx ends.
func run(ctx context.Context, address string) error {
	listener, err := dgram.Config{Pack: true}.ListenFramed(ctx, "udp", address)
	if err != nil {
		return err
	}
	log.Printf("listening on %v, path %v", listener.Addr(), listener.Info().Path)
	var values sync.Map
	var clients sync.WaitGroup
	defer clients.Wait()
	for {
		e, err := listener.AcceptEndpoint(ctx)
		if ctx.Err() != nil && e == nil {
			return listener.Close()
		} else if err != nil {
			return errors.Join(err, listener.Close())
		}
		clients.Go(func() {
			// A deadline ends the read in serve. Close then tells the client.
			defer context.AfterFunc(ctx, func() { _ = e.SetReadDeadline(time.Now()) })()
			if err := errors.Join(serve(e, &values), e.Close()); err != nil && ctx.Err() == nil {
				log.Print(err)
			}
			stats := e.Stats()
			log.Printf("%v: %d requests, %d lost", e.RemoteAddr(), stats.Received, stats.Lost)
		})
	}
}

// serve answers one client until that ends its stream. If the client dies
// instead, the keepalive ends the read.
func serve(e *dgram.Endpoint, values *sync.Map) error {
	for {
		var failure error
		_, err := e.Recv(func(m dgram.Message) { failure = errors.Join(failure, handle(e, values, m)) })
		if errors.Is(err, io.EOF) {
			return nil
		} else if err = errors.Join(err, failure); err != nil {
			return err
		}
	}
}

func handle(e *dgram.Endpoint, values *sync.Map, m dgram.Message) error {
	key, value, stores := strings.Cut(strings.TrimSuffix(string(m.Data), "\n"), "=")
	if stores {
		values.Store(key, value)
		return e.Commit(m.Seq)
	}
	if found, ok := values.Load(key); ok {
		value = found.(string)
	}
	// With More, a batch's answers share packets. They leave before Recv waits again.
	_, err := e.Send(fmt.Appendf(nil, "%s=%s\n", key, value), dgram.More)
	return err
}
