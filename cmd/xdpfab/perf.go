package main

import (
	"cmp"
	"context"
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
takes about 15 s. It never touches this machine's interfaces. With --listen on
one host and --connect on another, it measures the network between them.

Transports:
  xdp       this library on AF_XDP, and never its kernel path
  framed    xdp with Config.Framed
  packed    framed with Config.Pack: many messages in a packet
  kernel    this library's kernel path
  udp       net.UDPConn
  udp-spin  a kernel socket whose receiver does not sleep
  mmsg      sendmmsg and recvmmsg
  gso       mmsg with UDP_SEGMENT and UDP_GRO
  raw       a bare loop on the AF_XDP rings: the limit`

const perfExamples = `  xdpfab perf
  xdpfab perf --transport xdp,packed,gso --size 64,1400 --test rate --tuned
  xdpfab perf --listen 198.18.0.2
  xdpfab perf --connect 198.18.0.2 --size 1200 --rate 2Gbit/s --flows 4`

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
			if f.given("listen") {
				return perfListen(cmd.Context(), f.listen, cmd.OutOrStdout())
			}
			return perfMeasure(cmd.Context(), &f, jobs, cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	f.register(cmd)
	return cmd
}

func perfListen(ctx context.Context, address string, out io.Writer) error {
	var mu sync.Mutex
	log := func(line string) {
		mu.Lock()
		defer mu.Unlock()
		fmt.Fprintln(out, line)
	}
	l, err := perf.Listen(ctx, address, log)
	if err != nil {
		return err
	}
	log(fmt.Sprintf("listening on %v", l.Addr()))
	return l.Serve(ctx)
}

func perfMeasure(ctx context.Context, f *perfFlags, jobs []agent.Job, out, progress io.Writer) error {
	var site perf.Site
	if f.given("connect") {
		client, err := perf.Connect(ctx, f.connect)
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
