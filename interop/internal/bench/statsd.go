package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/net/ipv4"
)

// listenStatsd sums counters such as "name:1|c" that come to a wildcard address.
func listenStatsd(k kind, count *atomic.Uint64) (func() error, error) {
	c, err := k.listen(strings.TrimPrefix(serverAddr, serverHost))
	return func() error {
		sums := map[string]float64{}
		buf := make([]byte, 1<<16)
		for {
			n, _, err := c.ReadFrom(buf)
			if err != nil {
				return err
			}
			name, rest, _ := bytes.Cut(buf[:n], []byte(":"))
			number, _, _ := bytes.Cut(rest, []byte("|"))
			value, err := strconv.ParseFloat(string(number), 64)
			if err != nil {
				return err
			}
			sums[string(name)] += value
			count.Add(1)
		}
	}, err
}

// sendMetrics sends by sendmmsg, unpaced.
func sendMetrics(context.Context, *atomic.Uint64) error {
	c, err := net.Dial("udp", serverAddr)
	if err != nil {
		return err
	}
	metrics := make([]ipv4.Message, 1024)
	for i := range metrics {
		metrics[i].Buffers = [][]byte{fmt.Appendf(nil, "service.%s.requests%d:%d|c", strings.Repeat("x", 1+i*7%40), i, i%10)}
	}
	batcher := ipv4.NewPacketConn(c.(*net.UDPConn))
	for {
		if _, err := batcher.WriteBatch(metrics, 0); err != nil {
			return err
		}
	}
}
