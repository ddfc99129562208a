package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"

	"github.com/cloudflare/tableflip"

	"github.com/xdpfab/xdpfab/dgram"
)

// open adopts the predecessor's socket of that name, or else listens. Either way
// fds keeps the socket for the successor.
func open(ctx context.Context, fds *tableflip.Fds, name string, o options) (*dgram.Endpoint, error) {
	file, err := fds.File(name)
	if err != nil {
		return nil, err
	}
	if file != nil {
		defer file.Close()
		conn, err := net.FilePacketConn(file)
		if err != nil {
			return nil, err
		}
		socket, ok := conn.(*net.UDPConn)
		if !ok {
			return nil, fmt.Errorf("the inherited socket %s is a %T", name, conn)
		}
		return o.config.Adopt(ctx, socket)
	}
	e, err := o.config.Listen(ctx, "udp", o.listen)
	if err != nil {
		return nil, err
	}
	if file, err = e.File(); err != nil {
		return nil, err
	}
	defer file.Close()
	return e, fds.AddFile(name, file)
}

// serve answers requests until CloseRead.
func serve(e *dgram.Endpoint) error {
	answer := func(m dgram.Message) {
		// The next Recv that finds nothing sends the batch. One peer's trouble, such
		// as a request too large to return, is no reason to stop.
		if _, err := e.SendMsg(m, dgram.More); err != nil {
			slog.Debug("no answer", "error", err)
		}
	}
	for {
		if _, err := e.Recv(answer); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// logPath logs each change of path, until the endpoint is closed.
func logPath(e *dgram.Endpoint, worker int) {
	for info, err := e.Info(), error(nil); err == nil; info, err = e.WaitInfo(context.Background(), info) {
		slog.Info("path", "worker", worker, "path", info.Path.String(), "reason", info.Reason)
	}
}
