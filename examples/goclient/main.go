// Goclient submits a job with the generated client, and follows it to its end.
//
//	go run ./examples/goclient -coordinator 127.0.0.1:7400
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	assayv1 "github.com/assay/assay/proto/assay/v1"
)

func main() {
	addr := flag.String("coordinator", "127.0.0.1:7400", "any coordinator of the cluster")
	flag.Parse()
	if err := train(context.Background(), *addr); err != nil {
		log.Fatal(err)
	}
}

// train submits a small job to the coordinator at addr, logs its progress, and prints its result.
func train(ctx context.Context, addr string) error {
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	jobs := assayv1.NewJobServiceClient(conn)

	mlp := &assayv1.ModelSpec_Mlp{Hidden: []uint32{128}}
	submitted, err := jobs.SubmitJob(ctx, &assayv1.SubmitJobRequest{
		RequestId: rand.Text(), // Sending the same request again would give the same job.
		Spec: &assayv1.JobSpec{
			Dataset: &assayv1.DatasetSpec{Origin: &assayv1.DatasetSpec_Name{Name: "mnist-small"}},
			Model:   &assayv1.ModelSpec{Kind: &assayv1.ModelSpec_Mlp_{Mlp: mlp}},
		},
	})
	if err != nil {
		return err
	}
	job := submitted.GetJob()
	updates, err := jobs.WatchJob(ctx, &assayv1.WatchJobRequest{Id: job.GetId()})
	if err != nil {
		return err
	}
	for job.GetEndTime() == nil {
		update, err := updates.Recv()
		if err != nil {
			return err
		}
		job = update.GetJob()
		log.Printf("round %d of %d %s", job.GetRound(), job.GetRounds(), job.GetReason())
	}
	if job.GetState() != assayv1.JobState_JOB_STATE_SUCCEEDED {
		return fmt.Errorf("job %s: %s", job.GetId(), job.GetReason())
	}
	fmt.Printf("test accuracy %.3f, model hash %s\n", job.GetTestAccuracy(), job.GetModelHash())
	return nil
}
