package inspect

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdpfab/xdpfab/internal/advice"
	"github.com/xdpfab/xdpfab/internal/attach"
	"github.com/xdpfab/xdpfab/internal/capture"
	"github.com/xdpfab/xdpfab/internal/layer"
)

const (
	// patience is what either side has for a request, for a report, or to read on.
	patience = 5 * time.Second
	// farewell bounds how long the endpoint's end waits for the last records to leave.
	farewell = 250 * time.Millisecond
)

// server is a layer that answers clients for as long as it is open.
type server struct {
	*capture.Tap
	subject  subject
	listener *net.UnixListener
	life     context.Context
	end      context.CancelFunc
	running  sync.WaitGroup
}

// Serve returns a layer that passes all on to tap, and answers in the calling
// thread's network namespace. base is the layer at the bottom of tap.
func Serve(base layer.Layer, tap *capture.Tap) (layer.Layer, error) {
	conn, ok := base.(*attach.Conn)
	if !ok {
		return nil, advice.Add(errors.ErrUnsupported, "Config.Inspect needs netlink and /proc: allow them, or leave it false")
	}
	// Nobody can take a random name first.
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: prefix + rand.Text()})
	if err != nil {
		return nil, fmt.Errorf("open the Unix socket for Config.Inspect: %w", err)
	}
	s := &server{Tap: tap, subject: subject{base: conn}, listener: listener}
	s.life, s.end = context.WithCancel(context.Background())
	conn.WatchFailures(s.subject.noteFailure)
	s.running.Go(s.accept)
	return s, nil
}

// Cover makes inner, if Serve returned it, report the counters of the layer above it.
func Cover(inner, top layer.Layer) {
	if s, ok := inner.(*server); ok && inner != top {
		s.subject.mu.Lock()
		defer s.subject.mu.Unlock()
		s.subject.top = top
	}
}

func (s *server) accept() {
	for {
		client, err := s.listener.AcceptUnix()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // out of descriptors or memory, for now
			time.Sleep(farewell / 2)
		case admitted(client):
			s.running.Go(func() { s.answer(client) })
		default:
			_ = client.Close()
		}
	}
}

// admitted reports whether the client is root, or this process's user as it is now.
func admitted(client *net.UnixConn) bool {
	peer, err := credentials(client)
	return err == nil && (peer.Uid == 0 || int(peer.Uid) == os.Geteuid() && !standsForOthers(peer.Uid))
}

// standsForOthers reports whether uid is what this process sees of every user that
// its user namespace does not map.
func standsForOthers(uid uint32) bool {
	if uidMap, _ := os.ReadFile("/proc/self/uid_map"); strings.Contains(string(uidMap), " 4294967295") {
		return false // it maps them all
	}
	overflow, err := os.ReadFile("/proc/sys/kernel/overflowuid")
	if err != nil {
		overflow = []byte("65534")
	}
	return strings.TrimSpace(string(overflow)) == fmt.Sprint(uid)
}

func credentials(c *net.UnixConn) (peer *unix.Ucred, err error) {
	raw, err := c.SyscallConn()
	if err != nil {
		return nil, err
	}
	closed := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return peer, errors.Join(closed, err)
}

// answer serves one request. Whatever goes wrong is the client's to notice.
func (s *server) answer(client *net.UnixConn) {
	defer client.Close()
	ctx, cancel := context.WithCancel(s.life)
	defer cancel()
	_ = client.SetDeadline(time.Now().Add(patience))
	defer context.AfterFunc(s.life, func() {
		_ = client.CloseRead()
		time.AfterFunc(farewell, func() { _ = client.Close() })
	})()
	var request [1]byte
	if _, err := io.ReadFull(client, request[:]); err != nil {
		return
	}
	switch request[0] {
	case askReport:
		_ = json.NewEncoder(client).Encode(s.subject.report())
	case askCapture:
		_ = client.SetDeadline(time.Time{})
		go func() {
			_, _ = client.Read(request[:]) // returns when the client has had enough, or is gone
			cancel()
		}()
		_ = s.Record(ctx, impatientWriter{client})
	}
}

// impatientWriter fails once its client has stopped reading, which would otherwise keep
// a backlog, and one of the few places at the tap, for ever.
type impatientWriter struct{ client net.Conn }

func (w impatientWriter) Write(p []byte) (int, error) {
	for written := 0; ; {
		_ = w.client.SetWriteDeadline(time.Now().Add(patience)) // Write reports a closed one
		n, err := w.client.Write(p[written:])
		written += n
		if n == 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
	}
}

func (s *server) Close(linger time.Duration) error {
	defer s.stop()
	return s.Tap.Close(linger)
}

func (s *server) Abort() error {
	defer s.stop()
	return s.Tap.Abort()
}

func (s *server) stop() {
	_ = s.listener.Close() // a second time, it has nothing to do
	s.end()
	done := make(chan struct{})
	go func() {
		s.running.Wait()
		close(done)
	}()
	// A report may be waiting for a lock that the caller holds.
	select {
	case <-done:
	case <-time.After(farewell):
	}
}
