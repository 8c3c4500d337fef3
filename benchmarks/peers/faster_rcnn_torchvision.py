"""The recipe faster_rcnn_benchmark in torchvision, on a Pascal VOC folder.

usage: python faster_rcnn_torchvision.py VOC_ROOT STEPS TEST_STEPS
"""

import contextlib
import io
import sys
from pathlib import Path
from xml.etree import ElementTree

import torch
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from safetensors.torch import load_file
from torchvision.models.detection import FasterRCNN, backbone_utils
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.transforms.functional import to_tensor


class Voc(torch.utils.data.Dataset):
    def __init__(self, root, split):
        self.root, self.flips = root, split == "train"
        self.names = (root / "ImageSets" / "Main" / f"{split}.txt").read_text().split()
        self.objects = [self.read(name) for name in self.names]
        self.classes = sorted({name for objects in self.objects for name, _ in objects})

    def read(self, name):
        sides = ("xmin", "ymin", "xmax", "ymax")
        found = [
            (item.findtext("name"), [float(item.findtext(f"bndbox/{side}")) for side in sides])
            for item in ElementTree.parse(self.root / "Annotations" / f"{name}.xml").iter("object")
        ]
        return [(label, box) for label, box in found if box[2] > box[0] and box[3] > box[1]]

    def __len__(self):
        return len(self.names)

    def __getitem__(self, index):
        image = to_tensor(Image.open(self.root / "JPEGImages" / f"{self.names[index]}.jpg"))
        boxes = torch.tensor([box for _, box in self.objects[index]]).reshape(-1, 4)
        labels = torch.tensor([1 + self.classes.index(name) for name, _ in self.objects[index]])
        if self.flips and torch.rand(()) < 0.5:
            image, boxes[:, [0, 2]] = image.flip(2), image.shape[2] - boxes[:, [2, 0]]
        return image, {"boxes": boxes, "labels": labels}


def detector(classes):
    resnet = torchvision.models.resnet18(norm_layer=torchvision.ops.FrozenBatchNorm2d)
    resnet.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return FasterRCNN(
        backbone_utils._resnet_fpn_extractor(resnet, trainable_layers=3),
        1 + classes,
        min_size=240,
        max_size=320,
        rpn_anchor_generator=AnchorGenerator([[16 << n] for n in range(5)], [[0.5, 1, 2]] * 5),
        rpn_pre_nms_top_n_train=600,
        rpn_post_nms_top_n_train=300,
        rpn_pre_nms_top_n_test=600,
        rpn_post_nms_top_n_test=300,
        box_roi_pool=torchvision.ops.MultiScaleRoIAlign(list("0123"), 7, 2, canonical_scale=112),
        box_batch_size_per_image=128,
    )


def as_coco(images, classes):
    rows = [
        {"image_id": image, "category_id": int(label), "score": float(score), "iscrowd": 0}
        | {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
        for image, found in enumerate(images)
        for (x1, y1, x2, y2), label, score in zip(
            found["boxes"].tolist(),
            found["labels"],
            found.get("scores", found["labels"]),
            strict=True,
        )
    ]
    index = COCO()
    index.dataset = {
        "images": [{"id": image} for image in range(len(images))],
        "categories": [{"id": 1 + label} for label in range(classes)],
        "annotations": [{"id": number, **row} for number, row in enumerate(rows, 1)],
    }
    index.createIndex()
    return index


@torch.no_grad()
def ap50(model, data):
    model.eval()
    pairs = [(truth, model([image])[0]) for image, truth in (data[i] for i in range(len(data)))]
    model.train()
    with contextlib.redirect_stdout(io.StringIO()):
        sides = (as_coco(side, len(data.classes)) for side in zip(*pairs, strict=True))
        scorer = COCOeval(*sides, "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return scorer.stats[1]


def unzip(pairs):
    return tuple(zip(*pairs, strict=True))


def main(root, steps, test_steps):
    torch.manual_seed(0)
    data, held_out = Voc(root, "train"), Voc(root, "val")
    order = torch.utils.data.RandomSampler(data, num_samples=2 * steps)
    loader = torch.utils.data.DataLoader(data, 2, sampler=order, num_workers=2, collate_fn=unzip)
    model = detector(len(data.classes))
    # Its better rate: at the recipe's 5e-4 it needs more steps to reach the target.
    optimizer = torch.optim.Adam(
        [p for p in model.parameters() if p.requires_grad], 2e-4, fused=True
    )
    warmup = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=30)
    for number, (images, targets) in enumerate(loader, 1):
        optimizer.zero_grad()
        sum(model(list(images), list(targets)).values()).backward()
        optimizer.step()
        warmup.step()
        print(f"step {number}/", flush=True)
        if test_steps and number % test_steps == 0:
            print(f"step {number}  eval  AP50 {ap50(model, held_out):.4f}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
