package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"sync"

	"github.com/spf13/cobra"

	"github.com/xdpfab/xdpfab/internal/tool/exit"
	"github.com/xdpfab/xdpfab/internal/tool/perf"
	"github.com/xdpfab/xdpfab/internal/tool/perf/agent"
	"github.com/xdpfab/xdpfab/internal/tool/perf/lab"
)

const perfHelp = `Measure delivered rate, loss and round trips, beside the kernel's sockets.

By default it makes two hosts of its own on a veth pair, which needs root, and
takes about 20 s. It never touches this machine's interfaces. With -s on one
host and -c on another, it measures the network between them.

Transports:
  xdp            this library on AF_XDP, and never its kernel path
  xdp-poll       xdp with Config.BusyPoll
  auto           this library at its defaults: AF_XDP once busy, or GSO where that wins
  framed         xdp with Config.Framed
  packed         framed with Config.Pack: many messages in a packet
  kernel         this library's kernel path
  packed-kernel  packed on the kernel path
  udp            net.UDPConn
  udp-spin       a kernel socket whose receiver does not sleep
  mmsg           sendmmsg and recvmmsg
  mmsg-poll      mmsg with SO_BUSY_POLL
  gso            mmsg with UDP_SEGMENT and UDP_GRO
  raw            a plain loop on the AF_XDP rings`

const perfExamples = `  xdpfab perf
  xdpfab perf --transport xdp-poll,mmsg --size 64,64-1200 --test rate
  xdpfab perf -s
  xdpfab perf -c 198.18.0.2 --size 1200 --rate 2Gbit --flows 4 --reverse`

func newPerfCommand() *cobra.Command {
	var f perfFlags
	cmd := &cobra.Command{
		Use:     "perf",
		Short:   "Measure rate, loss and round trips, beside the kernel's sockets",
		Long:    perfHelp,
		Example: perfExamples,

		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if f.agent {
				return lab.Serve()
			}
			f.given = cmd.Flags().Changed
			jobs, err := f.jobs(args)
			if err != nil {
				return exit.Usagef("%v", err)
			}
			if f.listens() {
				return perfListen(cmd.Context(), &f, cmd.OutOrStdout())
			}
			return perfMeasure(cmd.Context(), &f, jobs, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	f.register(cmd)
	return cmd
}

func perfListen(ctx context.Context, f *perfFlags, out io.Writer) error {
	var mu sync.Mutex
	log := func(e perf.Event) {
		mu.Lock()
		defer mu.Unlock()
		if f.json {
			_ = json.NewEncoder(out).Encode(e) // a full disk is no reason to fail a client
		} else {
			fmt.Fprintln(out, e)
		}
	}
	l, err := perf.Listen(ctx, perf.WithPort(f.listen, f.port), log)
	if err != nil {
		return err
	}
	return l.Serve(ctx)
}

func perfMeasure(ctx context.Context, f *perfFlags, jobs []agent.Job, out, progress io.Writer) error {
	var site perf.Site
	if f.given("connect") {
		client, err := perf.Connect(ctx, perf.WithPort(f.connect, f.port))
		if err != nil {
			return err
		}
		defer client.Close()
		site = client
	} else {
		l, err := lab.New(lab.Options{Agent: []string{"perf", "--agent"}, Queues: f.queues, Cores: f.flows, Tuned: f.tuned, Segmented: f.segmented})
		if err != nil {
			return err
		}
		defer l.Close()
		site = l
	}

	plan := perf.Plan{Rounds: f.rounds}
	for _, job := range jobs {
		plan.Cases = append(plan.Cases, perf.Case{Site: site, Job: job})
	}
	begin, wipe := perf.Progress(progress, plan)
	plan.Begin = begin
	if !f.json {
		plan.Each = func(c perf.Case, i perf.Interval) {
			wipe()
			fmt.Fprintln(out, i.Line(c.Job))
		}
	}
	results, err := plan.Run(ctx)
	wipe()
	if len(results) == 0 {
		return cmp.Or(err, ctx.Err())
	}
	summary := perf.Summary{Results: results, Interrupted: err != nil || ctx.Err() != nil}
	if f.json {
		return cmp.Or(err, summary.WriteJSON(out))
	}
	return cmp.Or(err, summary.WriteText(out))
}
