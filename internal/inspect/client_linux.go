package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/xdpfab/xdpfab/internal/capture"
)

// maxReport is far more than any endpoint's report takes.
const maxReport = 256 << 10

// Endpoint is one that has answered.
type Endpoint struct {
	Socket string // its name, which no other endpoint ever has
	Report
}

// Sockets lists the endpoints' sockets in this process's network namespace.
func Sockets() ([]string, error) {
	table, err := os.ReadFile("/proc/self/net/unix")
	var names []string
	for field := range strings.FieldsSeq(string(table)) {
		if strings.HasPrefix(field, prefix) {
			names = append(names, field)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err // a connection is listed under its listener's name
}

// Ask returns the endpoints behind these sockets, ordered by address. It leaves out
// those that are gone, refuse this user, or do not answer in time.
func Ask(ctx context.Context, sockets []string) []Endpoint {
	const atOnce = 64
	found, slots := make([]Endpoint, len(sockets)), make(chan struct{}, atOnce)
	var asking sync.WaitGroup
	for i, name := range sockets {
		slots <- struct{}{}
		asking.Go(func() {
			if r, err := askFor(ctx, name); err == nil {
				found[i] = Endpoint{name, r}
			}
			<-slots
		})
	}
	asking.Wait()
	found = slices.DeleteFunc(found, func(e Endpoint) bool { return e.Socket == "" })
	slices.SortStableFunc(found, func(a, b Endpoint) int { return a.Local.Compare(b.Local) })
	return found
}

func askFor(ctx context.Context, socket string) (r Report, err error) {
	c, err := request(socket, askReport)
	if err != nil {
		return r, err
	}
	defer c.Close()
	defer context.AfterFunc(ctx, func() { _ = c.Close() })()
	if err := json.NewDecoder(io.LimitReader(c, maxReport)).Decode(&r); err != nil {
		return r, err
	}
	owner, err := credentials(c)
	if err == nil {
		r.PID, r.UID = owner.Pid, owner.Uid
	}
	return r, err
}

func request(socket string, what byte) (*net.UnixConn, error) {
	c, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, err
	}
	_ = c.SetDeadline(time.Now().Add(patience))
	if _, err := c.Write([]byte{what}); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// Capture is a running capture of one endpoint. Its end is io.EOF.
type Capture struct {
	*capture.Reader
	conn *net.UnixConn
}

// Capture returns once the endpoint is recording.
func (e Endpoint) Capture() (*Capture, error) {
	c, err := request(e.Socket, askCapture)
	if err != nil {
		return nil, err
	}
	r, err := capture.NewReader(c)
	if errors.Is(err, io.EOF) {
		err = capture.ErrCrowded
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	_ = c.SetDeadline(time.Time{})
	return &Capture{r, c}, nil
}

// Finish asks the endpoint to stop recording. What it has recorded still arrives.
func (c *Capture) Finish() {
	_ = c.conn.CloseWrite() // it may be gone
	_ = c.conn.SetDeadline(time.Now().Add(patience))
}

// Close hangs up.
func (c *Capture) Close() error { return c.conn.Close() }
