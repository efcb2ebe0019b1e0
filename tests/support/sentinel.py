"""The least of a Sentinel-2 level 1C product that GDAL's driver opens."""

from support.rasters import write

_GRANULE = "L1C_T32TQR_A000000_20200101T000000"
_BANDS = {"B02": "B2", "B03": "B3", "B04": "B4", "B08": "B8", "B05": "B5"}


def write_product(folder, frame):
    """`frame` is blue, green, red and near infrared."""
    product = folder / "S2A_MSIL1C_20200101T000000_N0208_R000_T32TQR_20200101T000000.SAFE"
    (product / "GRANULE" / _GRANULE / "IMG_DATA").mkdir(parents=True)
    files = [f"GRANULE/{_GRANULE}/IMG_DATA/T32TQR_20200101T000000_{band}" for band in _BANDS]
    for i, name in enumerate(files):
        band = frame[..., i : i + 1] if i < 4 else frame[::2, ::2, :1]
        write(product / f"{name}.jp2", band, reversible=True, quality=100)
    listed = "".join(f"<IMAGE_FILE>{name}</IMAGE_FILE>" for name in files)
    names = "".join(f"<BAND_NAME>{name}</BAND_NAME>" for name in _BANDS.values())
    (product / "MTD_MSIL1C.xml").write_text(
        '<n1:Level-1C_User_Product xmlns:n1="User_Product_Level-1C.xsd"><n1:General_Info>'
        "<Product_Info><Query_Options><PRODUCT_FORMAT>SAFE_COMPACT</PRODUCT_FORMAT>"
        f"<Band_List>{names}</Band_List></Query_Options><Product_Organisation><Granule_List>"
        f'<Granule granuleIdentifier="{_GRANULE}">{listed}</Granule></Granule_List>'
        "</Product_Organisation></Product_Info></n1:General_Info></n1:Level-1C_User_Product>"
    )
    grids = "".join(
        f'<Size resolution="{metres}"><NROWS>{len(frame) * 10 // metres}</NROWS>'
        f"<NCOLS>{len(frame) * 10 // metres}</NCOLS></Size>"
        f'<Geoposition resolution="{metres}"><ULX>699960</ULX><ULY>5100060</ULY>'
        f"<XDIM>{metres}</XDIM><YDIM>-{metres}</YDIM></Geoposition>"
        for metres in (10, 20, 60)
    )
    (product / "GRANULE" / _GRANULE / "MTD_TL.xml").write_text(
        '<n1:Level-1C_Tile_ID xmlns:n1="S2_PDI_Level-1C_Tile_Metadata.xsd"><n1:Geometric_Info>'
        f"<Tile_Geocoding><HORIZONTAL_CS_CODE>EPSG:32632</HORIZONTAL_CS_CODE>{grids}"
        "</Tile_Geocoding></n1:Geometric_Info></n1:Level-1C_Tile_ID>"
    )
    return product
