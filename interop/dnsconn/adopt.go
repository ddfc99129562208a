package dnsconn

import (
	"context"
	"errors"
	"net"

	"github.com/xdpfab/xdpfab/dgram"
)

// Adopt is New for a socket that the server has opened or inherited.
//
// Unlike [dgram.Config.Adopt] it leaves socket open until the result is closed, as
// CoreDNS keeps it, and asks for its File in the next reload. Nobody else may read it.
func Adopt(ctx context.Context, cfg dgram.Config, socket *net.UDPConn) (net.PacketConn, error) {
	if socket == nil {
		return nil, errors.New("dnsconn: the socket is nil: pass the one to serve on")
	}
	file, err := socket.File()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	duplicate, err := net.FilePacketConn(file)
	if err != nil {
		return nil, err
	}
	e, err := cfg.Adopt(ctx, duplicate.(*net.UDPConn))
	if err != nil {
		return nil, errors.Join(err, duplicate.Close())
	}
	return adopted{newConn(e), socket}, nil
}

type adopted struct {
	*conn
	socket *net.UDPConn
}

func (a adopted) Close() error {
	_ = a.socket.Close() // its owner may have done that
	return a.conn.Close()
}
