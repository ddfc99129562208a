package main

import (
	"context"
	"crypto/tls"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/pion/dtls/v3/pkg/crypto/selfsign"
	"github.com/quic-go/quic-go/http3"
)

// packetful is about what one packet carries of a body.
const packetful = 1400

func listenHTTP3(k kind, _ *atomic.Uint64) (func() error, error) {
	cert, err := selfsign.GenerateSelfSigned()
	if err != nil {
		return nil, err
	}
	chunk := make([]byte, 256<<10)
	mux := http.NewServeMux()
	mux.HandleFunc("/page", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(chunk[:1000]) }) // a failure shows at the client
	mux.HandleFunc("/endless", func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = w.Write(chunk)
		}
	})
	server := &http3.Server{Handler: mux, TLSConfig: http3.ConfigureTLSConfig(&tls.Config{Certificates: []tls.Certificate{cert}})}
	c, err := k.listen(serverAddr)
	return func() error { return server.Serve(c) }, err
}

// newBrowser has a connection of its own. It trusts the certificate that another process has just made.
func newBrowser() *http.Client {
	return &http.Client{Transport: &http3.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
}

func get(browser *http.Client, path string, to io.Writer) error {
	reply, err := browser.Get("https://" + serverAddr + path)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	_, err = io.Copy(to, reply.Body)
	return err
}

// requestPages keeps 4 requests open on each of 16 connections, and counts the pages.
func requestPages(_ context.Context, count *atomic.Uint64) error {
	return together(16, func() error {
		browser := newBrowser()
		return together(4, func() error {
			for {
				if err := get(browser, "/page", io.Discard); err != nil {
					return err
				}
				count.Add(1)
			}
		})
	})
}

func download(_ context.Context, count *atomic.Uint64) error {
	return get(newBrowser(), "/endless", &packetCounter{count: count})
}

// packetCounter counts a body in packetfuls.
type packetCounter struct {
	count *atomic.Uint64
	bytes uint64
}

func (c *packetCounter) Write(p []byte) (int, error) {
	c.bytes += uint64(len(p))
	c.count.Store(c.bytes / packetful)
	return len(p), nil
}
