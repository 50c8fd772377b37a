module caller

go 1.26.0

require (
	github.com/a2aproject/a2a-go v0.3.15
	github.com/a2aproject/a2a-go/v2 v2.7.0
	google.golang.org/grpc v1.84.0
)
