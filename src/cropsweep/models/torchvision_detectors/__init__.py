"""SSD, Faster R-CNN and Mask R-CNN, put together from torchvision's parts on timm backbones."""
