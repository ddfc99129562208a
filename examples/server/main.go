// Command server is a UDP echo server with what production needs: several workers
// on one port, metrics, and a restart on SIGHUP that loses no request.
// server.service runs it under systemd.
//
// It answers anyone, so keep it off the open Internet.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/cloudflare/tableflip"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/xdpfab/xdpfab/dgram"
	"github.com/xdpfab/xdpfab/interop/promstats"
)

type options struct {
	listen, metrics, pidFile string
	workers                  int
	config                   dgram.Config
}

func main() {
	o := options{config: dgram.Config{ReusePort: true, Inspect: true}}
	flag.StringVar(&o.listen, "listen", "", "UDP `address` to serve, such as 198.18.0.1:9000")
	flag.StringVar(&o.config.Interface, "interface", "", "`name` of the interface for AF_XDP, which several workers need")
	flag.StringVar(&o.metrics, "metrics", "127.0.0.1:9090", "TCP `address` of /metrics")
	flag.StringVar(&o.pidFile, "pid-file", "", "`file` that names the serving process")
	flag.IntVar(&o.workers, "workers", 2, "endpoints, each with a goroutine; best one for each RX queue")
	flag.IntVar(&o.config.RxRing, "ring", 8192, "`requests` that may wait on each queue")
	flag.StringVar(&o.config.Pin, "pin", "", "`folder` on bpffs that keeps the XDP program attached")
	flag.Parse()
	if o.listen == "" || o.workers < 1 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "give -listen, at least one worker, and no arguments")
		flag.Usage()
		os.Exit(2)
	}
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)).With("pid", os.Getpid()))
	if err := run(o); err != nil {
		slog.Error("failed", "error", err)
		os.Exit(1)
	}
}

func run(o options) error {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGTERM, os.Interrupt)
	upgrader, err := tableflip.New(tableflip.Options{PIDFile: o.pidFile})
	if err != nil {
		return err
	}
	defer upgrader.Stop()

	registry := prometheus.NewRegistry()
	endpoints := make([]*dgram.Endpoint, o.workers)
	for i := range endpoints {
		name := strconv.Itoa(i)
		if endpoints[i], err = open(context.Background(), upgrader.Fds, name, o); err != nil {
			return err
		}
		registry.MustRegister(promstats.NewCollector(endpoints[i], name))
	}
	listener, err := upgrader.Listen("tcp", o.metrics)
	if err != nil {
		return err
	}

	// From here on this process takes requests, so it has to end in good order.
	var serving sync.WaitGroup
	errs := make([]error, len(endpoints))
	for i, e := range endpoints {
		go logPath(e, i)
		serving.Go(func() {
			if errs[i] = serve(e); errs[i] != nil {
				upgrader.Stop()
			}
		})
	}
	web := &http.Server{Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), ReadHeaderTimeout: 5 * time.Second}
	go func() { _ = web.Serve(listener) }() // until Close

	if err = upgrader.Ready(); err == nil { // which tells the predecessor to leave
		slog.Info("ready")
		go obey(signals, upgrader)
		<-upgrader.Exit()
	}

	// New requests now wait in the sockets, for the successor. The workers answer
	// those that they hold already, and Close frees the interface.
	err = errors.Join(err, web.Close())
	for _, e := range endpoints {
		err = errors.Join(err, e.CloseRead())
	}
	serving.Wait()
	for i, e := range endpoints {
		err = errors.Join(err, errs[i], e.Close())
		slog.Info("closed", "worker", i, "stats", e.Stats())
	}
	return err
}

// obey starts a successor on SIGHUP. If that fails, this process goes on serving.
func obey(signals <-chan os.Signal, upgrader *tableflip.Upgrader) {
	for s := range signals {
		if s != syscall.SIGHUP {
			upgrader.Stop()
		} else if err := upgrader.Upgrade(); err != nil {
			slog.Error("no restart", "error", err)
		}
	}
}
