from PIL import Image

from fedrs_common.imagery import samples

CLASSES = ["Desert", "Forest", "Sea"]


def write_folder(root, per_class, classes=CLASSES, first=0, size=32):
    for name in classes:
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(first, first + per_class):
            Image.fromarray(samples.scene(name, number, size)).save(root / name / f"{number}.png")
    return root
