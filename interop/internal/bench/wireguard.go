package main

import (
	"bytes"
	"context"
	"crypto/ecdh"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.zx2c4.com/wireguard/conn"
	"golang.zx2c4.com/wireguard/device"
	"golang.zx2c4.com/wireguard/tun"
	"golang.zx2c4.com/wireguard/tun/tuntest"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/interop/wgbind"
)

// tunnelWindow is how many packets are on their way, there or back.
const tunnelWindow = 512

// mirror is a tunnel interface that sends a packet of 1,280 bytes for each that it gets, and counts those.
type mirror struct {
	tun.Device
	packet []byte
	count  *atomic.Uint64
	owed   chan struct{}
}

func (*mirror) BatchSize() int { return conn.IdealBatchSize }

func (m *mirror) Read(bufs [][]byte, sizes []int, offset int) (int, error) {
	<-m.owed
	n := min(len(bufs), 1+len(m.owed))
	for i := range n {
		if i > 0 {
			<-m.owed
		}
		sizes[i] = copy(bufs[i][offset:], m.packet)
	}
	return n, nil
}

func (m *mirror) Write(bufs [][]byte, _ int) (int, error) {
	m.count.Add(uint64(len(bufs)))
	m.owe(len(bufs))
	return len(bufs), nil
}

func (m *mirror) owe(packets int) {
	for range packets {
		m.owed <- struct{}{}
	}
}

// tunnelEnd brings up a device. The numbers of the two ends give their keys and inner addresses.
func tunnelEnd(bind conn.Bind, own, other byte, more string, count *atomic.Uint64) (*mirror, error) {
	inner := func(end byte) netip.Addr { return netip.AddrFrom4([4]byte{198, 19, 0, end}) }
	secret := func(end byte) []byte { return bytes.Repeat([]byte{end}, 32) }
	key, err := ecdh.X25519().NewPrivateKey(secret(other))
	if err != nil {
		return nil, err
	}
	packet := make([]byte, 1280)
	copy(packet, tuntest.Ping(inner(other), inner(own)))
	binary.BigEndian.PutUint16(packet[2:], uint16(len(packet)))

	m := &mirror{Device: tuntest.NewChannelTUN().TUN(), packet: packet, count: count, owed: make(chan struct{}, 1<<20)}
	d := device.NewDevice(m, bind, device.NewLogger(device.LogLevelSilent, ""))
	config := fmt.Sprintf("private_key=%x\nlisten_port=4000\npublic_key=%x\nallowed_ip=%v/32\n%s", secret(own), key.PublicKey().Bytes(), inner(other), more)
	return m, errors.Join(d.IpcSet(config), d.Up())
}

func listenWireGuard(k kind, count *atomic.Uint64) (func() error, error) {
	bind := conn.NewDefaultBind()
	if k != socket {
		bind = wgbind.New(dgram.Config{}, netip.Addr{})
	}
	_, err := tunnelEnd(bind, 1, 2, "", count)
	return func() error { select {} }, err
}

func fillTunnel(_ context.Context, count *atomic.Uint64) error {
	m, err := tunnelEnd(conn.NewDefaultBind(), 2, 1, "endpoint="+serverAddr+"\n", count)
	if err != nil {
		return err
	}
	for seen := uint64(0); ; time.Sleep(100 * time.Millisecond) {
		if count.Load() == seen { // at first, and if all were lost
			m.owe(tunnelWindow)
			time.Sleep(100 * time.Millisecond)
		}
		seen = count.Load()
	}
}
