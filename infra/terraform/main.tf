# What cluster/aws.yaml needs: a private bucket, a place for the image, and the nodes' roles.

terraform {
  required_version = ">= 1.6"
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.0"
    }
  }
}

variable "bucket" {
  description = "The name of the bucket to create."
  type        = string
}

variable "region" {
  description = "Where the bucket and the nodes are."
  type        = string
  default     = "us-east-1"
}

variable "cluster_name" {
  description = "As in cluster/aws.yaml. The roles are NAME-head and NAME-worker."
  type        = string
  default     = "cropsweep"
}

provider "aws" {
  region = var.region
}

resource "aws_ecr_repository" "image" {
  name = var.cluster_name
  # A node that starts in the middle of a study must get the same libraries as the others.
  image_tag_mutability = "IMMUTABLE"
}

output "image_repository" {
  value = aws_ecr_repository.image.repository_url
}

output "runs" {
  description = "Give --out an address below this one: the nodes can write nowhere else."
  value       = "s3://${aws_s3_bucket.store.bucket}/runs"
}
