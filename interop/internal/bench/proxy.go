package main

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// proxy passes each client's datagrams on through a socket of that client's own.
type proxy struct {
	kind  kind
	front net.PacketConn

	mu       sync.Mutex
	sessions map[string]net.Conn
}

func listenProxy(k kind, _ *atomic.Uint64) (func() error, error) {
	front, err := k.listen(serverAddr)
	return (&proxy{kind: k, front: front, sessions: map[string]net.Conn{}}).serve, err
}

func (p *proxy) serve() error {
	buf := make([]byte, 2048)
	for {
		n, client, err := p.front.ReadFrom(buf)
		if err != nil {
			return err
		}
		back, err := p.session(client)
		if err != nil {
			return err
		}
		_, _ = back.Write(buf[:n]) // the client repeats what is lost
	}
}

func (p *proxy) session(client net.Addr) (net.Conn, error) {
	key := client.String()
	p.mu.Lock()
	defer p.mu.Unlock()
	if back := p.sessions[key]; back != nil {
		return back, nil
	}
	back, err := p.kind.dial(echoAddr)
	if err != nil {
		return nil, err
	}
	p.sessions[key] = back
	go p.answer(client, back)
	return back, nil
}

// answer ends the session once that has been idle.
func (p *proxy) answer(client net.Addr, back net.Conn) {
	const idle = 200 * time.Millisecond
	defer back.Close()
	buf := make([]byte, 2048)
	for back.SetReadDeadline(time.Now().Add(idle)) == nil {
		n, err := back.Read(buf)
		if err != nil {
			break
		}
		_, _ = p.front.WriteTo(buf[:n], client)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.sessions, client.String())
}

// visitProxy has 32 clients at a time, each of which leaves after 20 round trips.
func visitProxy(_ context.Context, count *atomic.Uint64) error {
	visits := func() error {
		for {
			c, err := net.ListenPacket("udp", peerHost+":0")
			if err != nil {
				return err
			}
			if err := errors.Join(ask(c, resolved(serverAddr), 20, count), c.Close()); err != nil {
				return err
			}
		}
	}
	return withEcho(func() error { return together(32, visits) })
}
