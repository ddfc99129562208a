package crowd

import (
	"errors"
	"io"
	"log"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/internal/test/nettest"
	"github.com/xdpfab/xdpfab/testenv"
)

func TestMain(m *testing.M) {
	if kind := os.Getenv(serverKind); kind == "" {
		testenv.Main(m)
	} else if err := serveUntilEOF(servers[kind]); err != nil {
		log.Fatal(err)
	}
}

// An account is what one end of a connection saw.
type account struct {
	Addr                string // the client's
	Confirmed, Received []uint64
	Lost                uint64
}

const messagesEach = 20

// committed says which of a client's messages the server commits: half of those that ask.
func committed(seq uint64) bool { return seq%4 == 0 }

// The clients wait six seconds in silence for the commits that never come, which
// is longer than KeepAlive gives a dead peer.
func TestThousandClientsThroughLoss(t *testing.T) {
	const clients = 1000
	nettest.NoLeaks(t)
	r := nettest.Routed(t, testenv.Options{})
	nettest.Check(t, r.SetLoss(0.1))
	addr := nettest.IPv4.Addr(r.B, 5301)
	c := dgram.Config{Path: dgram.PathXDP, Pack: true, KeepAlive: time.Second, ConfirmTimeout: 6 * time.Second}
	ln := nettest.In(t, r.B.Host, func() (*dgram.Listener, error) { return c.ListenFramed(t.Context(), "udp", addr.String()) })

	var serving sync.WaitGroup
	var served sync.Map
	defer serving.Wait()
	defer ln.Close()
	serving.Go(func() {
		for {
			e, err := ln.AcceptEndpoint(t.Context())
			if err != nil {
				return
			}
			serving.Go(func() {
				if _, twice := served.Swap(e.RemoteAddr().String(), serve(t, e)); twice {
					t.Errorf("%v was accepted twice", e.RemoteAddr())
				}
			})
		}
	})
	accounts := call(t, r.A.Host, addr, clients)
	nettest.Check(t, ln.Close())
	serving.Wait()

	var confirmed, lost int
	for _, client := range accounts {
		found, _ := served.Load(client.Addr)
		server, _ := found.(account)
		judge(t, client, server, func(seq uint64) bool { return seq%2 == 1 || committed(seq) })
		judge(t, server, client, func(uint64) bool { return true })
		confirmed += len(client.Confirmed) + len(server.Confirmed)
		lost += int(client.Lost + server.Lost)
	}
	t.Logf("of %d messages, %d were confirmed and %d lost", 2*clients*messagesEach, confirmed, lost)
	if confirmed < clients*messagesEach/2 || lost < clients*messagesEach/10 {
		t.Error("too few confirmations or too little loss")
	}
	if nettest.Attached(t, r.B) {
		t.Error("the program is still attached")
	}
	nettest.ListenUDP(t, r.B.Host, addr)
}

// judge holds what a sender was told against what its receiver saw.
func judge(t *testing.T, sender, receiver account, confirmable func(seq uint64) bool) {
	t.Helper()
	isFalse := func(seq uint64) bool { return !confirmable(seq) || !slices.Contains(receiver.Received, seq) }
	distinct := len(slices.Compact(slices.Sorted(slices.Values(receiver.Received))))
	if slices.ContainsFunc(sender.Confirmed, isFalse) || distinct != len(receiver.Received) || uint64(distinct)+receiver.Lost != messagesEach {
		t.Errorf("the sender saw %+v, and the receiver %+v", sender, receiver)
	}
}

// serve sends one batch of mixed sizes, reads the client's stream, and closes e.
func serve(t *testing.T, e *dgram.Endpoint) account {
	a := account{Addr: e.RemoteAddr().String()}
	var err error
	for i := 0; i < messagesEach && err == nil; i++ {
		_, err = e.Send(append([]byte(a.Addr), make([]byte, 200+i)...), dgram.DeliveryComplete|dgram.More)
	}
	for err == nil {
		_, err = e.Recv(func(m dgram.Message) {
			a.Received = append(a.Received, m.Seq)
			if string(m.Data) != a.Addr {
				t.Errorf("%s sent %q", a.Addr, m.Data)
			}
			if committed(m.Seq) {
				if err := e.Commit(m.Seq); err != nil {
					t.Error(err)
				}
			}
		})
	}
	a.Lost = e.Stats().Lost
	endErr := e.CloseWrite()
	// The client may have gone with the last acknowledgement lost.
	closeErr := e.Close()
	if !errors.Is(err, io.EOF) || endErr != nil && !errors.Is(endErr, dgram.ErrUnconfirmed) {
		t.Errorf("%s: Recv: %v; CloseWrite: %v; Close: %v", a.Addr, err, endErr, closeErr)
	}
	done := make([]dgram.Completion, 4*messagesEach)
	for _, c := range done[:e.Completions(done)] {
		if c.Err == nil {
			a.Confirmed = append(a.Confirmed, c.Seq)
		}
	}
	return a
}
