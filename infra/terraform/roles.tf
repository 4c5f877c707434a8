data "aws_caller_identity" "current" {}

locals {
  nodes = toset(["head", "worker"])
  ec2   = "arn:aws:ec2:${var.region}:${data.aws_caller_identity.current.account_id}"
}

data "aws_iam_policy_document" "assumed_by_ec2" {
  statement {
    actions = ["sts:AssumeRole"]
    principals {
      type        = "Service"
      identifiers = ["ec2.amazonaws.com"]
    }
  }
}

resource "aws_iam_role" "node" {
  for_each           = local.nodes
  name               = "${var.cluster_name}-${each.key}"
  assume_role_policy = data.aws_iam_policy_document.assumed_by_ec2.json
}

resource "aws_iam_instance_profile" "node" {
  for_each = local.nodes
  name     = aws_iam_role.node[each.key].name
  role     = aws_iam_role.node[each.key].name
}

# Every node reads the bucket and the image, and writes below runs/. Your datasets cannot be changed.
data "aws_iam_policy_document" "train" {
  statement {
    actions   = ["s3:ListBucket"]
    resources = [aws_s3_bucket.store.arn]
  }
  statement {
    actions   = ["s3:GetObject"]
    resources = ["${aws_s3_bucket.store.arn}/*"]
  }
  statement {
    actions   = ["s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
    resources = ["${aws_s3_bucket.store.arn}/runs/*"]
  }
  statement {
    actions   = ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
    resources = [aws_ecr_repository.image.arn]
  }
  statement {
    actions   = ["ecr:GetAuthorizationToken"] # cannot be limited to a repository
    resources = ["*"]
  }
}

resource "aws_iam_role_policy" "train" {
  for_each = local.nodes
  role     = aws_iam_role.node[each.key].id
  name     = "train"
  policy   = data.aws_iam_policy_document.train.json
}

# The head also starts, tags and ends instances: only this cluster's, and only with the worker's role.
data "aws_iam_policy_document" "autoscale" {
  statement {
    actions   = ["ec2:DescribeInstances", "ec2:DescribeInstanceTypes"] # cannot be limited to instances
    resources = ["*"]
  }
  statement {
    actions   = ["ec2:RunInstances"]
    resources = ["${local.ec2}:instance/*"]
    condition {
      test     = "StringEquals"
      variable = "aws:RequestTag/ray-cluster-name"
      values   = [var.cluster_name]
    }
  }
  statement {
    actions = ["ec2:RunInstances"]
    resources = concat(
      ["arn:aws:ec2:${var.region}::image/*"],
      [
        for kind in ["key-pair", "network-interface", "security-group", "spot-instances-request", "subnet", "volume"] :
        "${local.ec2}:${kind}/*"
      ],
    )
  }
  statement {
    actions   = ["ec2:CreateTags"]
    resources = ["${local.ec2}:instance/*"]
    condition {
      test     = "StringEquals"
      variable = "ec2:CreateAction"
      values   = ["RunInstances"]
    }
  }
  statement {
    actions   = ["ec2:CreateTags", "ec2:TerminateInstances"]
    resources = ["${local.ec2}:instance/*"]
    condition {
      test     = "StringEquals"
      variable = "aws:ResourceTag/ray-cluster-name"
      values   = [var.cluster_name]
    }
  }
  statement {
    actions   = ["iam:PassRole"]
    resources = [aws_iam_role.node["worker"].arn]
    condition {
      test     = "StringEquals"
      variable = "iam:PassedToService"
      values   = ["ec2.amazonaws.com"]
    }
  }
  statement {
    actions   = ["ssm:GetParameters"] # the id of the machine image
    resources = ["arn:aws:ssm:${var.region}::parameter/aws/service/deeplearning/*"]
  }
  statement {
    actions   = ["iam:CreateServiceLinkedRole"] # an account's first spot request makes this role
    resources = ["arn:aws:iam::*:role/aws-service-role/spot.amazonaws.com/*"]
    condition {
      test     = "StringEquals"
      variable = "iam:AWSServiceName"
      values   = ["spot.amazonaws.com"]
    }
  }
}

resource "aws_iam_role_policy" "autoscale" {
  role   = aws_iam_role.node["head"].id
  name   = "autoscale"
  policy = data.aws_iam_policy_document.autoscale.json
}
