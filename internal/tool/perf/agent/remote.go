package agent

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// silence is how long either side of a control connection waits for the other.
const silence = 20 * time.Second

// ErrForeign says that the other side of a control connection is no agent.
var ErrForeign = errors.New("it does not speak this version of the control protocol: run the same xdpfab perf at both ends")

type reply struct {
	Version int
	Report  Report
	Err     string `json:",omitzero"`
}

// wire carries one JSON value a line. The scanner bounds a line's length.
type wire[In, Out Request | reply] struct {
	conn  net.Conn
	lines *bufio.Scanner
}

func newWire[In, Out Request | reply](conn net.Conn) wire[In, Out] {
	return wire[In, Out]{conn, bufio.NewScanner(conn)}
}

func (w wire[In, Out]) write(v Out) error { return json.NewEncoder(w.conn).Encode(v) }

func (w wire[In, Out]) read() (v In, err error) {
	if !w.lines.Scan() {
		return v, cmp.Or(w.lines.Err(), io.EOF)
	}
	if json.Unmarshal(w.lines.Bytes(), &v) != nil {
		return v, ErrForeign
	}
	return v, nil
}

// Remote is an End that [Serve] runs at the far end of a connection.
type Remote struct {
	name string
	wire wire[reply, Request]
	lost error
}

// NewRemote returns the End behind conn. Errors of the connection mention name.
func NewRemote(name string, conn net.Conn) *Remote {
	return &Remote{name: name, wire: newWire[reply, Request](conn)}
}

// Do takes a step.
func (r *Remote) Do(req Request) (Report, error) {
	if r.lost != nil {
		return Report{}, r.lost
	}
	rep, err := r.exchange(req)
	switch {
	case errors.Is(err, io.EOF):
		r.lost = fmt.Errorf("%s has gone away", r.name)
	case err != nil:
		r.lost = fmt.Errorf("%s: %w", r.name, err)
	case rep.Err != "":
		return rep.Report, fmt.Errorf("%s: %s", r.name, rep.Err)
	}
	return rep.Report, r.lost
}

func (r *Remote) exchange(req Request) (reply, error) {
	req.Version = version
	if err := cmp.Or(r.wire.conn.SetDeadline(time.Now().Add(silence)), r.wire.write(req)); err != nil {
		return reply{}, err
	}
	rep, err := r.wire.read()
	if err == nil && rep.Version != version {
		err = ErrForeign
	}
	return rep, err
}

// Serve takes the steps that a [Remote] asks for until it hangs up. If impatient,
// it also gives up on one that falls silent.
func Serve(conn net.Conn, end End, impatient bool) error {
	w := newWire[Request, reply](conn)
	for {
		if impatient {
			if err := conn.SetDeadline(time.Now().Add(silence)); err != nil {
				return err
			}
		}
		req, err := w.read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		rep := reply{Version: version}
		if req.Version != version {
			return cmp.Or(w.write(rep), ErrForeign)
		}
		if rep.Report, err = end.Do(req); err != nil {
			rep.Err = err.Error()
		}
		if err := w.write(rep); err != nil {
			return err
		}
	}
}
