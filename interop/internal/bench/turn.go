package main

import (
	"context"
	"math"
	"net"
	"sync/atomic"

	"github.com/pion/turn/v5"
)

const turnUser, turnRealm, turnPassword = "user", "test", "password"

// relays gives each allocation a socket of the server's kind.
type relays struct {
	*turn.RelayAddressGeneratorStatic
	kind kind
}

func (r relays) AllocatePacketConn(turn.AllocateListenerConfig) (net.PacketConn, net.Addr, error) {
	c, err := r.kind.listen(serverHost + ":0")
	if err != nil {
		return nil, nil, err
	}
	return c, c.LocalAddr(), nil
}

func listenTURN(k kind, _ *atomic.Uint64) (func() error, error) {
	c, err := k.listen(serverAddr)
	if err != nil {
		return nil, err
	}
	static := &turn.RelayAddressGeneratorStatic{RelayAddress: net.ParseIP(serverHost), Address: serverHost}
	_, err = turn.NewServer(turn.ServerConfig{
		Realm: turnRealm,
		AuthHandler: func(*turn.RequestAttributes) (string, []byte, bool) {
			return turnUser, turn.GenerateAuthKey(turnUser, turnRealm, turnPassword), true
		},
		PacketConnConfigs: []turn.PacketConnConfig{{PacketConn: c, RelayAddressGenerator: relays{static, k}}},
	})
	return func() error { select {} }, err
}

// callThroughTURN has 32 clients, each with an allocation and one datagram in flight.
func callThroughTURN(_ context.Context, count *atomic.Uint64) error {
	return withEcho(func() error { return together(32, func() error { return call(count) }) })
}

func call(count *atomic.Uint64) error {
	c, err := net.ListenPacket("udp", peerHost+":0")
	if err != nil {
		return err
	}
	client, err := turn.NewClient(&turn.ClientConfig{TURNServerAddr: serverAddr, Conn: c, Username: turnUser, Password: turnPassword, Realm: turnRealm})
	if err != nil {
		return err
	}
	if err := client.Listen(); err != nil {
		return err
	}
	relay, err := client.Allocate()
	if err != nil {
		return err
	}
	return ask(relay, resolved(echoAddr), math.MaxInt, count)
}
